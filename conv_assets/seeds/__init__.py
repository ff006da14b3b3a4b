"""From ad events to labelled examples: attribution, delays, anchors, sampling and folds."""
