"""The installed command, before the package has been imported."""

import signal
import subprocess
import sys

from absl.testing import absltest

# Presses Ctrl-C just as JAX starts to load.
SCRIPT = """
import signal, sys, _jax_ascend_ops_launcher
sys.addaudithook(lambda event, args: event == "import" and args[0] == "jax"
                 and signal.raise_signal(signal.SIGINT))
signal.signal(signal.SIGINT, signal.default_int_handler)
_jax_ascend_ops_launcher.run()
"""


class LauncherTest(absltest.TestCase):
    def test_ctrl_c_while_jax_loads_prints_nothing(self):
        done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
        self.assertEqual((done.returncode, done.stderr), (-signal.SIGINT, ""))


if __name__ == "__main__":
    absltest.main()
