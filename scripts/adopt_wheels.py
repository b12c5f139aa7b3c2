"""Makes ROS 2's PyPI wheels usable in the active virtual environment."""

import re
import sys
import sysconfig
from pathlib import Path

import numpy as np

# The wheels' CMake files name include folders of the machine that built them.
_INCLUDES = {
    r'/opt/python/[^;"]*/numpy/_?core/include': np.get_include(),
    r'/opt/python/[^;"]*/include/python3\.\d+': sysconfig.get_path("include"),
}

if __name__ == "__main__":
    for path in Path(sys.prefix, "share").glob("*/cmake/*Export.cmake"):
        text = path.read_text()
        for pattern, folder in _INCLUDES.items():
            text = folder.join(re.split(pattern, text))
        path.write_text(text)
    stand_ins = Path(__file__).resolve().parent / "ros_stand_ins" / "python"
    Path(sysconfig.get_path("purelib"), "ros_stand_ins.pth").write_text(f"{stand_ins}\n")
