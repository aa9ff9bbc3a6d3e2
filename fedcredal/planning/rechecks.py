"""What rechecks of a study's predictor could show, before there is one."""

from fedcredal.monitoring.foresight import Foresight
from fedcredal.monitoring.rechecking import RecheckQuestion
from fedcredal.study.study import Study


def recheck_foresight(
    study: Study, rows: int | None = None, epsilon: float | None = None
) -> list[Foresight]:
    """For the smallest site that is covered alone, and for the smallest pool.

    Each site rechecks `rows` a cohort, or as many as it calibrates, at `epsilon` or the study's.
    """
    roster, found = study.roster, []
    epsilon = roster.epsilon if epsilon is None else epsilon
    if epsilon is None or not study.scoring.labelled:
        return []
    RecheckQuestion(study=study, thresholds=[0] * len(study.strata), epsilon=epsilon)
    members = len({roster.member_name(site) for site in roster.sites})
    if roster.alone:
        site, size = min(roster.alone.items(), key=lambda own: own[1].rows)
        found.append(Foresight(study, site, rows or size.rows, [epsilon], members, size))
    pools = {pool: size for pool in roster.pools if (size := roster.pool_size(pool)[0]).rows}
    if pools:
        pool, size = min(pools.items(), key=lambda own: own[1].rows)
        sites = roster.pools[pool]
        total = rows * len(sites) if rows else size.rows
        epsilons = [epsilon] * len(roster.keepers or sites)
        found.append(Foresight(study, sites[0], total, epsilons, members, size))
    return found
