import subprocess
import sys

NESTED = """
import signal, sys
from nodeemu.system.processes import Interrupts

with Interrupts() as interrupts:
    stop = interrupts.arm()
    sys.setprofile(lambda *_: signal.raise_signal(signal.SIGINT))  # at every call and return
    interrupts.request()
    sys.setprofile(None)
    print(stop.is_set())
"""


def test_ctrl_c_at_any_point_in_the_handling_of_another_blocks_nothing():
    assert subprocess.run([sys.executable, "-c", NESTED], capture_output=True, text=True, timeout=30).stdout == "True\n"
