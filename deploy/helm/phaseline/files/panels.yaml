# The dashboard's panels, three to a row, each with its queries by legend. $job stands for the release's series.
- title: Jobs
  unit: ops
  series:
    accepted: sum(rate(phaseline_jobs_accepted_total{job="$job"}[$__rate_interval]))
    "{{state}}": sum by (state) (rate(phaseline_jobs_ended_total{job="$job"}[$__rate_interval]))
- title: Time from submit to end
  unit: s
  series:
    median: histogram_quantile(0.5, sum by (le) (rate(phaseline_job_duration_seconds_bucket{job="$job"}[$__rate_interval])))
    p99: histogram_quantile(0.99, sum by (le) (rate(phaseline_job_duration_seconds_bucket{job="$job"}[$__rate_interval])))
- title: Trouble in the last 15 minutes
  unit: short
  series:
    steps in doubt: sum(increase(phaseline_steps_in_doubt_total{job="$job"}[15m]))
    attempts lost: sum(increase(phaseline_attempts_lost_total{job="$job"}[15m]))
    retries: sum(increase(phaseline_step_retries_total{job="$job"}[15m]))
    ticks refused: sum(increase(phaseline_schedule_ticks_refused_total{job="$job"}[15m]))
    schedule skips: sum(increase(phaseline_schedule_skips_total{job="$job"}[15m]))
- title: Waiting steps
  unit: short
  series:
    "{{pool}}: for a worker": max by (pool) (phaseline_backlog_steps{job="$job"})
    "{{pool}}: for a cap or a retry": max by (pool) (phaseline_held_steps{job="$job"})
- title: Longest wait for a worker
  unit: s
  series:
    "{{pool}}": max by (pool) (phaseline_backlog_age_seconds{job="$job"})
- title: Slots
  unit: short
  series:
    "{{pool}}: all": max by (pool) (phaseline_pool_slots{job="$job"})
    "{{pool}}: busy": max by (pool) (phaseline_pool_busy_slots{job="$job"})
- title: Steps
  unit: ops
  series:
    "{{state}}": sum by (state) (rate(phaseline_steps_ended_total{job="$job"}[$__rate_interval]))
- title: Time of a step
  unit: s
  series:
    median: histogram_quantile(0.5, sum by (le) (rate(phaseline_step_duration_seconds_bucket{job="$job"}[$__rate_interval])))
    p99: histogram_quantile(0.99, sum by (le) (rate(phaseline_step_duration_seconds_bucket{job="$job"}[$__rate_interval])))
- title: Rows, counted as each step ends
  unit: rowsps
  series:
    rows: sum(rate(phaseline_rows_total{job="$job"}[$__rate_interval]))
    row errors: sum(rate(phaseline_row_errors_total{job="$job"}[$__rate_interval]))
- title: Ready pods
  unit: short
  series:
    "{{container}}": sum by (container) (phaseline_ready{job="$job"})
- title: Busy slots of each worker
  unit: short
  series:
    "{{pod}}": max by (pod) (phaseline_worker_busy_slots{job="$job"})
- title: Versions
  unit: short
  series:
    "{{container}} {{version}}": sum by (container, version) (phaseline_build_info{job="$job"})
