"""Statistics of predicted scores: ranking metrics, losses, calibration and curves."""
