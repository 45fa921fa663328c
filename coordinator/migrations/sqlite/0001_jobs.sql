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
    PRIMARY KEY (id, project)
) STRICT;

CREATE UNIQUE INDEX jobs_by_key ON jobs (idempotency_key, project) WHERE idempotency_key IS NOT NULL;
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
    stage       text NOT NULL CHECK (stage IN ('delayed', 'ready', 'dispatched', 'claimed')),
    due_at      integer NOT NULL,
    deadline    integer,
    token       text NOT NULL CHECK ((stage = 'claimed') = (token <> '')),
    must_stop   integer NOT NULL,
    progress    integer NOT NULL DEFAULT 0,
    traceparent text,
    status      text NOT NULL,
    PRIMARY KEY (job_id, step, project)
) STRICT;

CREATE INDEX tasks_in_order ON tasks (stage, pool, priority DESC, job_id, step);
CREATE INDEX tasks_by_deadline ON tasks (deadline) WHERE deadline IS NOT NULL;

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
    PRIMARY KEY (id)
) STRICT;
