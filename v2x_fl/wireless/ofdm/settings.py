"""The options of the link over moving channels."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool

from v2x_fl.common.settings import NonNegative, PositiveCount, Real, Settings


class Ofdm(Settings):
    """`link.ofdm`: the hardware's faults, and how a round uses the grid. Flat channels ignore it.

    Attributes:
        facing_deg: the bearing of the array's normal, anticlockwise from the world's x axis.
        backoff_db: every amplifier clips this far above its limit on mean power.
        frequency_offset_hz: rms, of each vehicle's oscillator from the server's.
        timing_offset_ns: rms, of its clock.
        max_attempts: failures after which a digital message is lost.
        sweep: `horizon` measures powers in one row of beams, and designs on covariances. `full`
            measures every antenna's channel, and designs on that as the paper does.
        pilot_spacing: symbols from one pilot to the next. `auto` follows the fastest sender.
        predict: predict the channel from the last pilots. False holds the last one.
        spread: spread each value over the whole grid.
        wait_below_db: a vehicle whose best beam has a lower SNR waits. None makes none wait.
        wait_step_db: that threshold falls by this for each round that it has waited.
    """

    facing_deg: Real = 0.0
    backoff_db: Annotated[NonNegative, Field(le=100)] = 6.0
    frequency_offset_hz: Annotated[NonNegative, Field(le=300)] = 10.0
    timing_offset_ns: Annotated[NonNegative, Field(le=100)] = 20.0
    max_attempts: Annotated[PositiveCount, Field(le=100)] = 4
    sweep: Literal["horizon", "full"] = "horizon"
    pilot_spacing: Annotated[PositiveCount, Field(ge=3, le=10_000)] | Literal["auto", "once"] = (
        "auto"
    )
    predict: StrictBool = True
    spread: StrictBool = True
    wait_below_db: Annotated[Real, Field(ge=-100, le=100)] | None = 10.0
    wait_step_db: NonNegative = 2.0
