"""The mathematics: arrays in, arrays out, knowing nothing of modes, plans or gradients."""
