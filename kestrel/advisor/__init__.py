"""Turns a setup into a ruling: brief, samples, quorum, frozen artefact."""
