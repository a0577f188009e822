# The paper's scheme on the street's radios: measure every antenna, design once, and relay.
# It has no way to follow an oscillator, so it is given perfect ones.
defaults:
  - street
  - _self_

receiver: mmse # suits updates; it would shrink whole models, so pass unbiased with those
downlink: analog
ofdm:
  sweep: full
  pilot_spacing: once
  frequency_offset_hz: 0.0
  timing_offset_ns: 0.0
