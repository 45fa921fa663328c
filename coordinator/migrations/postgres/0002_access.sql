CREATE TABLE projects (
    name              text COLLATE "C" PRIMARY KEY,
    created_at        bigint NOT NULL,
    sql_scripts       bigint NOT NULL DEFAULT 1,
    -- For both, 0 is no limit.
    max_running_steps bigint NOT NULL DEFAULT 0,
    max_queued_jobs   bigint NOT NULL DEFAULT 250000
);

INSERT INTO projects (name, created_at) VALUES ('default', CAST(extract(epoch FROM now()) * 1000000 AS bigint));

CREATE TABLE people (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project text NOT NULL,
    name    text NOT NULL,
    UNIQUE (project, name)
);

-- Persons 1 and 2 belong to no one project: whoever holds the owner's token, and everyone in a grant or a share.
INSERT INTO people (project, name) VALUES ('', 'owner'), ('', '*');

CREATE TABLE tokens (
    -- SHA-256 of the secret, in hex. Secrets are random, so a slow hash would add nothing.
    digest      text COLLATE "C" PRIMARY KEY,
    project     text NOT NULL REFERENCES projects,
    name        text NOT NULL,
    person_id   bigint NOT NULL REFERENCES people,
    role        bigint NOT NULL,
    created_at  bigint NOT NULL,
    expires_at  bigint,
    revoked_at  bigint,
    request_key text
);

CREATE UNIQUE INDEX tokens_by_name ON tokens (project, name) WHERE revoked_at IS NULL;

CREATE TABLE audit (
    id      text COLLATE "C" NOT NULL,
    project text COLLATE "C" NOT NULL,
    at      bigint NOT NULL,
    person  text NOT NULL,
    token   text NOT NULL,
    action  text NOT NULL,
    subject text NOT NULL,
    detail  text NOT NULL,
    PRIMARY KEY (project, id)
);

-- Submits outnumber all other entries, which are found without passing them.
CREATE INDEX audit_of_changes ON audit (project, id) WHERE action <> 'job.submit';
