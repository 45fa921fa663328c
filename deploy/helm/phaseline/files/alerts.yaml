# The alerts, by name. $job stands for the release's series.
PhaselineNoCoordinator:
  expr: absent(phaseline_ready{job="$job", container="coordinator"} == 1)
  for: 2m
  severity: critical
  summary: No coordinator is ready, so no job is taken or moves on.
PhaselineStateDatabaseAway:
  expr: max(phaseline_backlog_known{job="$job"}) == 0
  for: 2m
  severity: critical
  summary: No coordinator can read the state database.
PhaselineStepInDoubt:
  expr: sum(increase(phaseline_steps_in_doubt_total{job="$job"}[15m])) > 0
  severity: critical
  summary: A step ended in doubt. Check what it committed before you rerun its job.
PhaselinePodDown:
  expr: max by (pod) (up{job="$job"}) == 0
  for: 5m
  severity: warning
  summary: "{{ $labels.pod }} does not answer scrapes."
PhaselineWorkerCutOff:
  # One that drains is not ready either, but it is busy.
  expr: max by (pod, pool) (phaseline_worker_busy_slots{job="$job"} == 0 and on (pod) phaseline_ready{job="$job"} == 0)
  for: 5m
  severity: warning
  summary: "{{ $labels.pod }} cannot reach a coordinator or the broker."
PhaselineWorkWaits:
  expr: max by (pool) (phaseline_backlog_age_seconds{job="$job"}) > 300
  for: 5m
  severity: warning
  summary: Steps wait for a worker of the pool {{ $labels.pool }}.
PhaselineAttemptsLost:
  expr: sum(increase(phaseline_attempts_lost_total{job="$job"}[15m])) > 0
  severity: warning
  summary: A worker fell silent during a step. Look for pods that were evicted, ran out of memory or outlasted drainSeconds.
PhaselineJobsFail:
  expr: sum(increase(phaseline_jobs_ended_total{job="$job", state="failed"}[15m])) > 0
  severity: warning
  summary: A job failed.
PhaselineTicksRefused:
  expr: sum(increase(phaseline_schedule_ticks_refused_total{job="$job"}[1h])) > 0
  severity: warning
  summary: A schedule's job was refused, and did not run.
