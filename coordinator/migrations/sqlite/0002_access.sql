CREATE TABLE projects (
    name              text PRIMARY KEY,
    created_at        integer NOT NULL,
    sql_scripts       integer NOT NULL DEFAULT 1,
    max_running_steps integer NOT NULL DEFAULT 0,
    max_queued_jobs   integer NOT NULL DEFAULT 250000
) STRICT;

INSERT INTO projects (name, created_at) VALUES ('default', unixepoch() * 1000000);

CREATE TABLE people (
    id      integer PRIMARY KEY AUTOINCREMENT,
    project text NOT NULL,
    name    text NOT NULL,
    UNIQUE (project, name)
) STRICT;

INSERT INTO people (project, name) VALUES ('', 'owner'), ('', '*');

CREATE TABLE tokens (
    digest      text PRIMARY KEY,
    project     text NOT NULL REFERENCES projects,
    name        text NOT NULL,
    person_id   integer NOT NULL REFERENCES people,
    role        integer NOT NULL,
    created_at  integer NOT NULL,
    expires_at  integer,
    revoked_at  integer,
    request_key text
) STRICT;

CREATE UNIQUE INDEX tokens_by_name ON tokens (project, name) WHERE revoked_at IS NULL;

CREATE TABLE audit (
    id      text NOT NULL,
    project text NOT NULL,
    at      integer NOT NULL,
    person  text NOT NULL,
    token   text NOT NULL,
    action  text NOT NULL,
    subject text NOT NULL,
    detail  text NOT NULL,
    PRIMARY KEY (project, id)
) STRICT;

-- Submits outnumber all other entries, which are found without passing them.
CREATE INDEX audit_of_changes ON audit (project, id) WHERE action <> 'job.submit';
