"""Builds a job from a config, runs it over frames and stages, and keeps its run folder."""
