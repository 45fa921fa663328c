-- The same tables as on PostgreSQL, where they are explained.

CREATE TABLE settings (
    name  text PRIMARY KEY,
    value text NOT NULL
) STRICT;

CREATE TABLE jobs (
    id              text NOT NULL,
    project         text NOT NULL,
    name            text NOT NULL,
    pool            text NOT NULL,
    idempotency_key text,
    revision        integer NOT NULL,
    finished_at     integer,
    status          text NOT NULL,
    person_id       integer NOT NULL,
    flow_id         integer,
    origin          text,
    state           integer NOT NULL,
    created_at      integer NOT NULL,
    PRIMARY KEY (id, project)
) STRICT;

CREATE UNIQUE INDEX jobs_by_key ON jobs (idempotency_key, project) WHERE idempotency_key IS NOT NULL;
-- The condition always holds. It keeps the index to lists, which state it, and away from look-ups by id.
CREATE INDEX jobs_by_project ON jobs (project, id) WHERE person_id > 0;
CREATE INDEX jobs_by_flow ON jobs (flow_id, id) WHERE flow_id IS NOT NULL;

CREATE TABLE submissions (
    job_id  text NOT NULL,
    project text NOT NULL,
    body    text NOT NULL,
    PRIMARY KEY (job_id, project)
) STRICT;

CREATE TABLE steps (
    job_id  text NOT NULL,
    step    integer NOT NULL,
    project text NOT NULL,
    status  text NOT NULL,
    PRIMARY KEY (job_id, step, project)
) STRICT;

CREATE TABLE tasks (
    job_id      text NOT NULL,
    step        integer NOT NULL,
    project     text NOT NULL,
    serial      integer NOT NULL,
    pool        text NOT NULL,
    priority    integer NOT NULL,
    connection  text NOT NULL,
    lane        text NOT NULL,
    stage       text NOT NULL CHECK (stage IN ('held', 'delayed', 'ready', 'dispatched', 'claimed')),
    due_at      integer NOT NULL,
    ready_at    integer NOT NULL,
    deadline    integer,
    token       text NOT NULL CHECK ((stage = 'claimed') = (token <> '')),
    must_stop   integer NOT NULL,
    progress    integer NOT NULL DEFAULT 0,
    traceparent text,
    status      text NOT NULL,
    PRIMARY KEY (job_id, step, project)
) STRICT;

CREATE INDEX tasks_in_order ON tasks (stage, pool, lane, priority DESC, job_id, step);
CREATE INDEX tasks_that_settle ON tasks (project) WHERE lane = '';
CREATE INDEX tasks_by_deadline ON tasks (deadline) WHERE deadline IS NOT NULL;

CREATE TABLE turns (
    job_id   text PRIMARY KEY,
    line     text NOT NULL,
    priority integer NOT NULL,
    cap      integer NOT NULL,
    run      integer NOT NULL,
    state    text NOT NULL DEFAULT 'waiting' CHECK (state IN ('waiting', 'due', 'taken'))
) STRICT;

CREATE INDEX turns_in_order ON turns (state, line, priority DESC, job_id);

CREATE TABLE logs (
    job_id  text NOT NULL,
    at      integer NOT NULL,
    source  text NOT NULL,
    project text NOT NULL,
    lines   text NOT NULL,
    PRIMARY KEY (job_id, at, source, project)
) STRICT;

CREATE TABLE workers (
    id        text NOT NULL,
    pool      text NOT NULL,
    slots     integer NOT NULL,
    seen_at   integer NOT NULL,
    hungry    integer NOT NULL,
    name      text NOT NULL,
    PRIMARY KEY (id)
) STRICT;
