-- Times are microseconds since 1970. Ids are UUIDv7 in text, so they sort by age.

CREATE TABLE settings (
    name  text PRIMARY KEY,
    value text NOT NULL
);

-- Every event rewrites the row, so no column that changes is indexed.
CREATE TABLE jobs (
    id              text COLLATE "C" NOT NULL,
    project         text COLLATE "C" NOT NULL,
    name            text NOT NULL,
    pool            text COLLATE "C" NOT NULL,
    idempotency_key text COLLATE "C",
    revision        bigint NOT NULL,
    finished_at     bigint,
    status          text NOT NULL,
    person_id       bigint NOT NULL,
    flow_id         bigint,
    origin          text,
    -- These two repeat `status`, for filters. The number of a state is that of the protocol.
    state           smallint NOT NULL,
    created_at      bigint NOT NULL,
    PRIMARY KEY (id, project)
) WITH (fillfactor = 80);

CREATE UNIQUE INDEX jobs_by_key ON jobs (idempotency_key, project) WHERE idempotency_key IS NOT NULL;
-- The condition always holds. It keeps the index to lists, which state it, and away from look-ups by id.
CREATE INDEX jobs_by_project ON jobs (project, id) WHERE person_id > 0;
CREATE INDEX jobs_by_flow ON jobs (flow_id, id) WHERE flow_id IS NOT NULL;

-- What is fixed at submit.
CREATE TABLE submissions (
    job_id  text COLLATE "C" NOT NULL,
    project text COLLATE "C" NOT NULL,
    body    text NOT NULL,
    PRIMARY KEY (job_id, project)
) WITH (toast_tuple_target = 8160);

-- A step's status is in `tasks` while it has a task, else here, or nowhere while it has never changed.
CREATE TABLE steps (
    job_id  text COLLATE "C" NOT NULL,
    step    bigint NOT NULL,
    project text COLLATE "C" NOT NULL,
    status  text NOT NULL,
    PRIMARY KEY (job_id, step, project)
);

CREATE TABLE tasks (
    job_id      text COLLATE "C" NOT NULL,
    step        bigint NOT NULL,
    project     text COLLATE "C" NOT NULL,
    serial      bigint NOT NULL,
    pool        text COLLATE "C" NOT NULL,
    priority    bigint NOT NULL,
    -- Empty if the step names none.
    connection  text NOT NULL,
    -- `project/connection` if that has a cap, else `project/`; empty for settling. Admission reads each lane's head.
    lane        text COLLATE "C" NOT NULL,
    -- A held task waits for its job's turn.
    stage       text COLLATE "C" NOT NULL CHECK (stage IN ('held', 'delayed', 'ready', 'dispatched', 'claimed')),
    -- When a delayed task is ready, a dispatched one may be sent again, or a claimed one's lease ends.
    due_at      bigint NOT NULL,
    -- When it was first free to run, caps aside.
    ready_at    bigint NOT NULL,
    deadline    bigint,
    token       text COLLATE "C" NOT NULL CHECK ((stage = 'claimed') = (token <> '')),
    must_stop   bigint NOT NULL,
    progress    bigint NOT NULL DEFAULT 0,
    traceparent text,
    status      text NOT NULL,
    PRIMARY KEY (job_id, step, project)
) WITH (vacuum_truncate = false);

CREATE INDEX tasks_in_order ON tasks (stage, pool, lane, priority DESC, job_id, step);
CREATE INDEX tasks_that_settle ON tasks (project) WHERE lane = '';
CREATE INDEX tasks_by_deadline ON tasks (deadline) WHERE deadline IS NOT NULL;

-- The jobs with a `max_concurrent` that have not ended. `line` is `project/name` or `project#flow`, and `run` counts reruns.
CREATE TABLE turns (
    job_id   text COLLATE "C" PRIMARY KEY,
    line     text COLLATE "C" NOT NULL,
    priority bigint NOT NULL,
    cap      bigint NOT NULL,
    run      bigint NOT NULL,
    -- A job that is due has its turn, and tasks that are still held.
    state    text COLLATE "C" NOT NULL DEFAULT 'waiting' CHECK (state IN ('waiting', 'due', 'taken'))
);

CREATE INDEX turns_in_order ON turns (state, line, priority DESC, job_id);

-- A row holds the lines that arrived together. `source` makes a repeated delivery collide.
CREATE TABLE logs (
    job_id  text COLLATE "C" NOT NULL,
    at      bigint NOT NULL,
    source  text COLLATE "C" NOT NULL,
    project text COLLATE "C" NOT NULL,
    lines   text NOT NULL,
    PRIMARY KEY (job_id, at, source, project)
);

CREATE TABLE workers (
    id        text NOT NULL,
    pool      text COLLATE "C" NOT NULL,
    slots     bigint NOT NULL,
    seen_at   bigint NOT NULL,
    -- It had a free slot, and was listening, for the whole time between its last two heartbeats.
    hungry    bigint NOT NULL,
    name      text NOT NULL,
    PRIMARY KEY (id)
);
