_target_: v2x_fl.wireless.link.Link
antennas: 500
power_dbm: 14.7712 # each vehicle's limit: 30 mW
server_noise_dbm: null # over the whole band; null is -160 dBm/Hz, so -90 at 10 MHz
vehicle_noise_dbm: null # the same; one for all vehicles, or a list
gamma: 1.0
server_power_dbm: null # if set, gamma is chosen each round to meet it; bits go at this, or at 30
phase_bits: null # of each phase shifter; null is exact
miss_probability: 0.0 # that a vehicle neither sends nor hears in a round
bandwidth_hz: 10.0e+6 # channel uses a second, and the band that noise is taken over
rf_chains: 1 # of the server; each has its own phase shifters
receiver: solver # keeps the solver's r; mmse is the paper's; unbiased
downlink: analog # digital; ideal is exact and free
digital: # for every scheme that sends bits
  max_bits_per_use: 7.4
  gap_db: 3.0 # under Shannon's rate
  bound: false # true, on a flat channel: an RF chain for each antenna, at Shannon's rate
circuits:
  efficiency: 0.25 # of every power amplifier
  chain_w: 0.5 # an RF chain while it is on
  shifter_w: 0.01 # each phase shifter of the server
ofdm: # on channel=urban and raytraced
  facing_deg: 0.0 # of the array's normal, from the world's x axis
  backoff_db: 6.0 # amplifiers clip this far above their mean power's limit
  frequency_offset_hz: 10.0 # rms, of a vehicle's oscillator
  timing_offset_ns: 20.0 # rms, of its clock
  max_attempts: 4 # then a digital message is lost
  sweep: horizon # one row of beams; full measures every antenna
  pilot_spacing: auto # follows the fastest sender; or a number of symbols, or once
  predict: true # false holds the last pilot
  spread: true # each value over the whole grid
  wait_below_db: 10.0 # the SNR in its best beam under which a vehicle waits; null is never
  wait_step_db: 2.0 # lowers that for each round waited
