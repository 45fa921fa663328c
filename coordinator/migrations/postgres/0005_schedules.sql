CREATE TABLE schedules (
    flow_id   bigint PRIMARY KEY REFERENCES flows ON DELETE CASCADE,
    cron      text NOT NULL,
    timezone  text NOT NULL,
    -- JSON: parameters, policies, and who set them.
    terms     text NOT NULL,
    -- Random, and new with every write, for compare-and-set.
    revision  bigint NOT NULL,
    -- The earliest tick that has not been dealt with. NULL during a pause.
    next_tick bigint,
    -- 1 once it is settled that this tick gets a job.
    decided   bigint NOT NULL DEFAULT 0,
    -- No coordinator takes the tick up before this.
    wake_at   bigint CHECK ((wake_at IS NULL) = (next_tick IS NULL)),
    -- The tick whose job the schedule stored last.
    last_tick bigint,
    -- The id of the job that a backfill stored last.
    last_fill text,
    problem   text NOT NULL DEFAULT ''
);

CREATE INDEX schedules_by_wake ON schedules (wake_at);
