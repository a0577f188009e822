"""The fewest bits that deliver an unbiased gradient, and a real code to set beside them.

Brackets cite "Sum-Rate-Distortion Function for Indirect Multiterminal Source Coding in Federated
Learning". Logarithms are natural inside, and every rate that is taken or returned is in bits.
"""
