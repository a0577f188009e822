"""The link of a moving fleet, on an OFDM grid. docs/street.md describes it."""
