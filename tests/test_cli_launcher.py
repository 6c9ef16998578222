"""The installed command, before the package has been imported."""

import signal
import subprocess
import sys

from absl.testing import absltest, parameterized

# Presses Ctrl-C just as JAX starts to load.
SCRIPT = """
import signal, sys, _jax_ascend_ops_launcher
sys.addaudithook(lambda event, args: event == "import" and args[0] == "jax"
                 and signal.raise_signal(signal.SIGINT))
signal.signal(signal.SIGINT, getattr(signal, sys.argv.pop(1)))
_jax_ascend_ops_launcher.run()
"""


class LauncherTest(parameterized.TestCase):
    @parameterized.parameters(("default_int_handler", -signal.SIGINT), ("SIG_IGN", 0))
    def test_ctrl_c_while_jax_loads_prints_nothing(self, handler, status):
        command = [sys.executable, "-c", SCRIPT, handler, "plan", "cos", "9"]
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual((done.returncode, done.stderr), (status, ""))


if __name__ == "__main__":
    absltest.main()
