"""The TensorRT code, type-checked against `tensorrt-stubs`.

The stubs have no py.typed and some are not valid Python, so `make lint` cannot read them. Here
mypy reads a copy in which those few signatures are blanked, and three names are put right.
"""

import ast
import re
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).parents[2]
CONFIG = """
[mypy]
strict = True
no_site_packages = True
ignore_missing_imports = True
follow_imports = silent
[mypy-tensorrt.*,tensorrt_bindings.*]
ignore_errors = True
"""
MISTAKE = """
from models.engines.tensorrt_api import installed, log_of
trt = installed()
trt.Runtime(log_of(trt).logger).deserialize_cuda_engine(b"").create_execution_context().enqueue()
"""


def mended(line):
    if line.startswith("bool:"):  # A constant, which would hide the type.
        return ""
    if signature := re.match(r"( *def \w+)\(.*:$", line):
        try:
            ast.parse(f"{line.strip()} ...")
        except SyntaxError:
            return f"{signature[1]}(*args, **kwargs):"
    line = line.replace("__all__ = [", "__all__ = ['__version__', ")
    # The stubs use this module without importing it, which would make a buffer anything at all.
    return line.replace("import typing", "import typing, typing_extensions")


def test_the_code_fits_tensorrts_signatures(tmp_path):
    for file in distribution("tensorrt-stubs").files:
        if file.suffix == ".pyi":
            (tmp_path / file).parent.mkdir(exist_ok=True)
            (tmp_path / file).write_text("\n".join(map(mended, file.read_text().splitlines())))
    (tmp_path / "mypy.ini").write_text(CONFIG)
    (tmp_path / "mistake.py").write_text(MISTAKE)
    sources = sorted(ROOT.glob("models/engines/tensorrt_*.py"))
    command = [sys.executable, "-m", "mypy", "--no-error-summary", "mistake.py", *sources]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    planted = 'mistake.py:4: error: "IExecutionContext" has no attribute "enqueue"  [attr-defined]'
    assert (report.stdout + report.stderr).strip() == planted, report.stdout
