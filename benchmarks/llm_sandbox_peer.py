"""Times llm-sandbox at its fastest Docker settings. Runs in an environment of its own."""

import json
import sys
import time

from llm_sandbox import SandboxSession
from llm_sandbox.pool import PoolConfig, create_pool_manager


def time_sessions(count, **options):
    times = []
    for _ in range(count + 1):
        started = time.perf_counter()
        with SandboxSession(lang="python", **options) as session:
            printed = session.run("print('ok')").stdout
            times.append((time.perf_counter() - started) * 1000)  # Closing is left out.
        if printed.strip() != "ok":
            raise RuntimeError(printed)
    return times[1:]


if __name__ == "__main__":
    image = {
        "image": sys.argv[1],
        "keep_template": True,
        "skip_environment_setup": True,
        "runtime_configs": {"init": True, "stop_signal": "SIGKILL"},
    }
    fresh = time_sessions(8, **image)
    config = PoolConfig(min_pool_size=2, max_pool_size=2)
    pool = create_pool_manager(config=config, lang="python", **image)
    try:
        print(json.dumps({"fresh": fresh, "pooled": time_sessions(30, pool=pool)}))
    finally:
        pool.close()
