"""A payload of your own: average only a random share of the model in each round."""

import v2x_fl


class Sparse(v2x_fl.Settings):
    share: float = 0.25

    def __call__(self, models, context, link_round, superpose):
        """From the senders' models (senders, parameters), a new model for each of them."""
        if not link_round.relays:
            raise v2x_fl.UserError(
                "This payload needs every vehicle. Leave out vehicles_per_round."
            )
        # Every vehicle can draw this from the run's seed, so the positions cost no bits.
        size = models.shape[1]
        picked = context.rng("sparse").choice(size, round(self.share * size), replace=False)
        # `superpose` scales by the fleet's mean square. Each reports its own, and hears the mean.
        link_round.send_uplink_bits(32)
        link_round.broadcast(32)
        models[:, picked] = superpose(models[:, picked]).parameters  # bills the analog symbols
        return models


if __name__ == "__main__":
    options = "task=regression", "task.dimensions=40", "rounds=20"
    whole = v2x_fl.train(*options, payload="model", out="payload/whole")
    mine = v2x_fl.train(*options, payload=Sparse(), out="payload/mine")
    report = v2x_fl.write_report(runs=[whole, mine], out="payload/report")
    print(report.summary[["settings", "mean"]].to_string())
    cost = v2x_fl.write_report(runs=[whole, mine], metric="analog_uses", out="payload/cost")
    print(cost.summary[["settings", "mean"]].to_string())
