"""Installs every real library and uses it. That is slow, so only `.ci/run` names this file."""

import pytest

from ptc_runtime.libraries import MODULES
from ptc_sandbox import LIBRARIES, Installer, Pool
from ptc_sandbox.launcher import DEFAULT_LIMITS
from tests.sandbox.support import confined, launcher_for, printed

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(900)]

USES = """
    import docx, joblib, numpy, pandas, pdfplumber, pptx, seaborn, statsmodels.api, sympy
    from reportlab.platypus import Paragraph, SimpleDocTemplate
    from sklearn.linear_model import LinearRegression

    table = pandas.DataFrame({"x": [1, 2, 3], "y": [2, 4, 6]})
    table.to_parquet("a.parquet")
    pandas.read_parquet("a.parquet").to_excel("a.xlsx", index=False)
    assert pandas.read_excel("a.xlsx").equals(table)
    assert LinearRegression().fit(table[["x"]], table.y).coef_.round() == 2
    assert statsmodels.api.OLS(table.y, table.x).fit().params.round().item() == 2
    assert joblib.Parallel(2)([joblib.delayed(numpy.sqrt)(4)]) == [2]
    assert str(sympy.diff("x**2")) == "2*x"
    seaborn.barplot(table).figure.savefig("a.png")
    docx.Document().add_picture("a.png")
    pptx.Presentation().save("a.pptx")
    SimpleDocTemplate("a.pdf").build([Paragraph("Oslo")])
    print(pdfplumber.open("a.pdf").pages[0].extract_text())
"""


@confined
async def test_every_library_works_offline_once_installed(kind):
    launcher = launcher_for(kind, DEFAULT_LIMITS)
    await Installer(launcher).install(LIBRARIES)
    modules = [module for module, library in MODULES.items() if library in LIBRARIES]

    async with Pool(launcher, installer=Installer(launcher, offline=True)) as pool:
        sandbox = await pool.lease()
        assert await printed(sandbox, USES) == "Oslo"
        await printed(sandbox, f"import {', '.join(modules)}")
        finished = await sandbox.run_bash("pip install openpyxl")

    assert finished.stdout.startswith("Requirement already satisfied: openpyxl")
