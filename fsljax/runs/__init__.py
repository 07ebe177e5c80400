"""An experiment: its inputs, its stages in order, its folder and its test."""
