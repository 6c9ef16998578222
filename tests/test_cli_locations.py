"""`check --soc` and `--plot`: where the wrong elements lie."""

from pathlib import Path
from unittest import mock

import matplotlib
import numpy as np
from absl.testing import parameterized

from jax_ascend_ops._cli import check, plot_files
from tests.command_line import CommandTest, run

# In float32 this chip has tiles of 32, and gives each core 104 of 1,248 elements: a tail of 8.
CHIP = "--soc=toy --cores=12 --buffer-bytes=1024"
COMMAND = f"check y.npy --golden=g.npy {CHIP}"
GOLDEN = np.arange(1, 1249, dtype=np.float32)


def spoil(where, value=0, right=GOLDEN):
    """Saves a dump whose elements are `value` at `where`, an index of cores and their elements."""
    y = right.copy()
    y.reshape(12, 104)[where] = value
    np.save("y", y)
    np.save("g", GOLDEN)


class LocationTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch.object(check, "_PIECE", 250))

    @parameterized.parameters(
        (np.s_[8:, 96:], "last tile of cores 8 to 11", "32 of the 32 elements there, at [928] to"),
        (np.s_[11, 103], "last tile of core 11", "at [1247]; within 1 of a block's end"),
        (np.s_[3], "tiles 0 to 3 of core 3", "104 of the 104 elements there"),
        (np.s_[[0, 1, 5], 95:], "tiles 2 and 3 of cores 0, 1 and 5", "27 of the 120 elements"),
        (np.s_[:, 32], "tile 1 of cores 0 to 11", "all hold 0.0"),
    )
    def test_the_place_is_named(self, where, place, detail):
        spoil(where)
        out = self.output(COMMAND, status=1)
        self.assertRegex(out, f"every wrong element is in (the )?{place}\n")
        self.assertIn(detail, out)

    def test_a_shifted_block_as_json(self):
        spoil(np.s_[2], GOLDEN[216:320])
        self.assertEqual(
            self.verdict(COMMAND, status=1)["wrong"],
            {"count": 104, "first": 208, "last": 311, "cores": [2], "tiles": [0, 1, 2, 3]}
            | {"only_in_tails": False, "summary": "in tiles 0 to 3 of core 2"},
        )
        self.assertNotIn("all hold", self.output(COMMAND, status=1))

    def test_small_errors_everywhere_do_not_hide_a_bug(self):
        spoil(np.s_[4, 96:], right=(GOLDEN.view("i4") + 2).view("f4"))
        out = self.output(f"{COMMAND} --max-ulp=1", status=1)
        self.assertIn("every wrong element is in tiles 0 to 3 of cores 0 to 11", out)
        self.assertIn("misses the mixed tolerance is in the last tile of core 4", out)

    def test_a_failed_mean_has_no_place(self):
        spoil(np.s_[:0], right=GOLDEN * np.float32(1.0005))
        self.assertIn("only the mean error", self.output(COMMAND, status=1))

    def test_a_right_dump_has_no_place(self):
        spoil(np.s_[:0])
        self.assertNotIn("wrong", self.output(COMMAND))

    def test_another_operators_plan(self):
        spoil(np.s_[11, 103])  # Even blocks of 1,024 elements, in tiles of 64.
        wrong = self.verdict(f"{COMMAND} --plan-as=square", status=1)["wrong"]
        self.assertEqual((wrong["cores"], wrong["tiles"]), ([1], [3]))

    @parameterized.parameters(
        ("", 3, [4, 5]), ("--plan-as=cosh", 3, [4, 5]), ("--plan-as=square", 0, [20])
    )
    def test_the_kernels_own_tile_size(self, flag, core, tiles):
        spoil(np.s_[3, 98:102])  # Elements 410 to 413.
        verdict = self.verdict(f"{COMMAND} --tile-size=20 {flag}", status=1)
        self.assertEqual((verdict["wrong"]["cores"], verdict["wrong"]["tiles"]), ([core], tiles))
        self.assertEqual(verdict["plan"]["tile_size"], 20)
        self.assertRegex(" ".join(verdict["notes"]), "your own.*--buffer-bytes has no effect")

    def test_a_tile_size_alone_takes_the_default_chip(self):
        spoil(np.s_[11, 103])
        out = self.output("check y.npy --golden=g.npy --tile-size=16", status=1)
        self.assertIn("on Ascend910B1, in 48 blocks with tiles of 16:", out)

    def test_cores_that_the_scheme_leaves_idle_are_pointed_out(self):
        spoil(np.s_[8:, 96:])
        command = "check y.npy --golden=g.npy --cores=12"
        out = self.output(command, status=1)
        self.assertRegex(out, "in 1 block with(?s:.*)--cores is 12, .* only 1 .*\n.*--tile-size")
        out = self.output(f"{command} --tile-size=32", status=1)
        self.assertIn("in the last tile of cores 8 to 11", out)
        self.assertNotIn("--cores", out)

    def test_a_right_dump_still_shows_its_plan(self):
        spoil(np.s_[:0])
        self.assertIn("on toy, in 12 blocks with tiles of 32:", self.output(COMMAND))
        soc = {"name": "toy", "cores": 12, "buffer_bytes": 1024}
        plan = {"soc": soc, "num_blocks": 12, "tile_size": 32}
        self.assertEqual(self.verdict(COMMAND)["plan"], plan)

    @parameterized.parameters(
        ("--undefok=cores plan cos 9 --cores=4", "--undefok is not supported"),
        ("--undef=cores generate cos 9 --out=d --cores=4", "--undefok is not supported"),
        ("generate cos 9 --out=d --cores=4", "unrecognized arguments: --cores"),
        ("--cores=4 accuracy cos", "unrecognized arguments: --cores"),
        (f"{COMMAND} --tile-size=0", "--tile-size must be from 1"),
        (f"{COMMAND} --tile-size={2**32}", "--tile-size must be from 1"),
    )
    def test_a_flag_that_cannot_be_used_is_refused(self, command, cause):
        self.assert_refused(command, cause)

    def test_a_long_list_of_cores_is_cut_short(self):
        spoil(np.s_[:, :])
        np.save("y", np.where(np.arange(1248) % 52 == 0, 0, GOLDEN))
        out = self.output(f"{COMMAND} --cores=156", status=1)
        self.assertIn("the only tile of cores 0, 6, 13, 19, 26, 32, 39, 45 and 16 more\n", out)

    def test_the_plot_shows_errors_over_the_blocks(self):
        spoil(np.s_[8, 96], np.nextafter(GOLDEN[928], np.float32(0)))
        with mock.patch.object(plot_files, "save") as save:
            self.output(f"{COMMAND} --max-ulp=0.5 --plot=a.png", status=1)
        handles, labels = save.call_args.args[0].axes[0].get_legend_handles_labels()
        drawn = dict(zip(labels, handles, strict=True))
        self.assertEqual(np.flatnonzero(drawn["largest error"].get_data().values).tolist(), [928])
        starts = [line[0, 0] for line in drawn["block's edge"].get_segments()]
        tails = [path.vertices[:, 0].min() for path in drawn["last tile"].get_paths()]
        self.assertEqual((starts, tails), ([*range(0, 1248, 104)], [*range(96, 1248, 104)]))

    def test_a_users_words_stay_text_in_a_plot_of_extreme_errors(self):
        spoil(np.s_[0, :2], [np.nan, 3e38])
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            status, out, _ = run(
                "check", "$\\no$\x1b<b>", "y.npy", "--golden=g.npy", "--plot=a.svg"
            )
        self.assertEqual(status, 1)
        self.assertIn("of $\\no$\\x1b<b>\n", out)
        self.assertIn("of $\\no$\\x1b&lt;b&gt;</text>", Path("a.svg").read_text(encoding="utf-8"))
