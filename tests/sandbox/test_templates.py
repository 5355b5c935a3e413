"""A cell's slow imports are done once for each sandbox, and a fresh container is still fresh."""

import sys

import pytest

from ptc_sandbox import Pool
from ptc_sandbox.imports import modules_to_preload
from ptc_sandbox.launcher import DEFAULT_LIMITS
from tests.sandbox.support import confined, converse, launcher_for, on, printed, run
from tests.support import sandboxes

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(sys.platform != "linux", reason="templates need Linux"),
    pytest.mark.timeout(600),  # The first run on a machine installs the libraries.
]

# The collector does not list what an interpreter was forked with.
BORN_WITH_NUMPY = "import gc, numpy.random\nborn = id(numpy) not in map(id, gc.get_objects())\n"


async def in_a_lease(pool, code):
    sandbox = await pool.lease()
    output = await printed(sandbox, code)
    pool.release(sandbox)
    return output


@pytest.mark.parametrize(
    ("code", "modules"),
    [
        ("import json\nprint('pandas')", []),
        ("import os, numpy as np, pandas as pd", ["pandas"]),
        ("from scipy import stats\nimport requests", ["scipy.stats"]),
        ("from sklearn.svm import SVC", ["sklearn.svm"]),
        ("import matplotlib\nimport pandas\nmatplotlib.pyplot.plot()", ["matplotlib", "pandas"]),
        ("import pandas\nx.plot()", ["pandas"]),
        ('"""Notes."""\n# A plot\nfrom scipy import (\n  stats,\n)', ["scipy.stats"]),
        ("import matplotlib; matplotlib.use('Agg'); import seaborn", ["matplotlib", "seaborn"]),
        ("import scipy\ntext = '''\nimport scipy.stats\n'''", ["scipy"]),
        ('"""\nimport pandas\n"""', []),
        ("import scipy\ndef unused():\n    import scipy.stats", ["scipy"]),
        ("if False: import pandas", []),
        ("import my_settings\nimport pandas", []),
        ("import numpy, os\nos.environ['MPLBACKEND'] = 'svg'\nimport matplotlib", ["numpy"]),
    ],
)
def test_only_what_a_cell_imports_is_preloaded(code, modules):
    assert modules_to_preload(code) == modules


async def test_each_lease_has_the_library_its_own_seed_and_no_earlier_patch(pool, launcher):
    code = BORN_WITH_NUMPY + (
        "import random\n"
        "print(born, hasattr(numpy, 'patched'), numpy.random.rand(), random.random())\n"
        "numpy.patched = numpy.random.seed(0)"
    )
    outputs = [(await in_a_lease(pool, code)).split() for _ in range(3)]

    born, patched, *draws = map(set, zip(*outputs, strict=True))
    assert (born, patched, [*map(len, draws)]) == ({"True"}, {"False"}, [3, 3])
    assert await in_a_lease(pool, "import sys; print('numpy' in sys.modules)") == "False"
    assert len(launcher.links) == 1


async def test_such_an_interpreter_suspends_keeps_variables_and_exits_like_any_other(sandbox):
    batches, first = await converse(sandbox, BORN_WITH_NUMPY + "print(await echo({'value': born}))")
    second = await run(sandbox, "import numpy, os; print(born, os.listdir()); os._exit(3)")

    assert (batches, first.stdout) == ([[True]], "True\n")
    assert (second.stdout, second.return_code) == ("True []\n", 3)


@confined
@pytest.mark.parametrize(
    "mischief",
    [
        "os.kill(pid, signal.SIGKILL)",
        "os.kill(pid, signal.SIGSTOP)",
        "resource.prlimit(pid, resource.RLIMIT_NOFILE, (99, 99))",
    ],
)
async def test_what_code_does_to_other_processes_does_not_last(shared_pool, mischief):
    report = "import numpy, resource; print(resource.getrlimit(resource.RLIMIT_NOFILE))"
    before = await in_a_lease(shared_pool, report)
    code = f"""
        import os, resource, signal, subprocess
        others = {{*map(int, filter(str.isdigit, os.listdir("/proc")))}} - {{1, os.getpid()}}
        assert others
        for pid in others:
            assert not os.access(f"/proc/{{pid}}/mem", os.R_OK)
            try:
                {mischief}
            except ProcessLookupError:
                pass
        subprocess.Popen(["sleep", "100"], start_new_session=True)
    """
    await in_a_lease(shared_pool, code)

    assert await in_a_lease(shared_pool, report) == before
    sandbox = await shared_pool.lease()
    assert "sleep" not in (await sandbox.run_bash("cat /proc/[0-9]*/comm")).stdout
    shared_pool.release(sandbox)


@on("local")
async def test_a_template_holds_nothing_of_the_lease_that_started_it(pool):
    search = """
        import numpy, re
        with open("/proc/self/mem", "rb", 0) as memory:
            for span, access, *_ in [line.split() for line in open("/proc/self/maps")]:
                start, end = (int(address, 16) for address in span.split("-"))
                if access.startswith("rw"):
                    memory.seek(start)
                    print(*re.findall(rb"[M]ARK_[a-z]+", memory.read(end - start)), end="")
    """
    await in_a_lease(pool, "import numpy; print('MARK_cell')")

    assert await in_a_lease(pool, search) == ""


@on("local")
async def test_a_file_that_shadows_the_library_or_a_bad_import_behaves_as_in_python(sandbox):
    bad = await run(sandbox, "import numpy.no.such", keep_variables=False)
    await sandbox.run_bash("echo 'print(\"mine\")' > numpy.py")

    assert bad.stderr.endswith("ModuleNotFoundError: No module named 'numpy.no'\n")
    assert await printed(sandbox, "import numpy", keep_variables=False) == "mine"


@on("local")
async def test_a_sandbox_keeps_only_a_few_templates(pool):
    for part in ("fft", "linalg", "ma", "random", "polynomial"):
        count = f"import numpy.{part}, glob; print(len(glob.glob('/proc/[0-9]*/cwd')))"
        processes = int(await in_a_lease(pool, count))

    # The supervisor, four templates with a fork each, and a fifth's fork that may still be dying.
    assert processes <= 1 + 2 * 4 + 1


async def test_a_plot_leaves_no_figure_or_setting_and_looks_as_it_does_unpreloaded():
    code = """
        import pandas, matplotlib, matplotlib.pyplot as plt, hashlib, io, os
        print(sorted(os.listdir()), matplotlib.get_cachedir(), matplotlib.get_configdir())
        print(plt.get_fignums(), plt.rcParams["font.size"], pandas.options.display.max_rows)
        pandas.Series([1, 2]).plot.bar().figure.savefig(image := io.BytesIO())
        print(plt.get_fignums(), hashlib.md5(image.getvalue()).hexdigest())
        plt.rcParams["font.size"] = pandas.options.display.max_rows = 20
    """
    async with Pool(launcher_for(sandboxes.best(), DEFAULT_LIMITS)) as pool:
        sandbox = await pool.lease()
        await printed(sandbox, "pass")  # An interpreter that is in use is not replaced.
        expected = await printed(sandbox, code)
        pool.release(sandbox)

        assert "\n[] 10.0 60\n[1] " in expected
        assert [await in_a_lease(pool, code) for _ in range(2)] == [expected] * 2
