"""What a message between vehicles costs: one antenna at each end, and one sender at a time."""

from typing import Annotated

from pydantic import Field, StrictBool

from v2x_fl.common.settings import Real, Settings
from v2x_fl.wireless.channels import urban_loss_db
from v2x_fl.wireless.ledger import Costs
from v2x_fl.wireless.link import Circuits, default_noise_dbm
from v2x_fl.wireless.rate import DigitalRate

_CARRIER_GHZ = 5.9


class Sidelink(Settings):
    """The direct radio between members. It prices a message's bits, without pilots or headers.

    Attributes:
        power_dbm: of a sender.
        bandwidth_hz: channel uses a second, and the band that noise is taken over.
        in_sight: the path loss is TR 37.885's in sight, or else that behind a building. No
            recording says which holds between two vehicles.
    """

    power_dbm: Annotated[Real, Field(ge=-50, le=60)] = 23.0
    bandwidth_hz: Annotated[Real, Field(ge=1e3, le=1e10)] = 10e6
    in_sight: StrictBool = False

    def costs(self, bits: float, distance_m: float) -> Costs:
        """Of a message that must reach this far. They are the sender's."""
        loss_db = urban_loss_db(distance_m, _CARRIER_GHZ, self.in_sight)
        snr_db = self.power_dbm - loss_db - default_noise_dbm(self.bandwidth_hz)
        uses = float(bits / DigitalRate().bits_per_use(10 ** (snr_db / 10)))
        airtime_s, circuits = uses / self.bandwidth_hz, Circuits()
        energy_j = 10 ** (self.power_dbm / 10 - 3) * airtime_s
        drawn_j = energy_j / circuits.efficiency + circuits.chain_w * airtime_s
        return Costs(uses, 0, airtime_s, bits, energy_j=energy_j, drawn_j=drawn_j)
