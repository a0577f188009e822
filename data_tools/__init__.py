"""Scenarios, simulators and labelling; installed as v2x_fl.data_tools."""
