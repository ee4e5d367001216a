"""A seeded, in-memory simulation of a study, from cohort arrays to a snapshot.

Seeded noise is reproducible and therefore not private. No module that can send a release may
import this package.
"""

from privsurv._simulation.noise import sample_noisy_counts, sample_noisy_status
from privsurv._simulation.study import SimulatedCohort, simulate_study

__all__ = ["SimulatedCohort", "sample_noisy_counts", "sample_noisy_status", "simulate_study"]
