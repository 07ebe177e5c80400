"""SimpleShot (Wang et al., 2019)."""

from fsljax.models.heads.base import class_means, cosines, squared_distances
from fsljax.models.heads.tuned import TunedHead
from fsljax.models.task import Scores, Task


class SimpleShot(TunedHead):
    """The nearest class mean, after centring and normalising. The paper measures distance, and EasyFSL the `cosine`."""

    cosine: bool

    def __call__(self, task: Task, *, train: bool) -> Scores:
        task = self.centred_and_normalised(task)
        means = class_means(task)
        return Scores(cosines(task.query, means) if self.cosine else -squared_distances(task.query, means))
