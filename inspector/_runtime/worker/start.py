"""The worker's first lines. This runs as a script, maybe in an environment where `inspector` is not installed.

Its argument is JSON: the back end's name, the folders of the packages to borrow, and `sys.path` (null keeps its own).
"""

import sys

if __name__ == "__main__":
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # this folder, whose files would hide modules of the same name
    import json
    import os
    from importlib import import_module, util

    backend, borrowed, paths = json.loads(sys.argv[1])
    sys.path[:] = paths or sys.path
    for name, folder in borrowed.items():
        spec = util.spec_from_file_location(name, os.path.join(folder, "__init__.py"))
        assert spec and spec.loader
        sys.modules[name] = util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    import_module("inspector._runtime.worker.main").serve(backend)
