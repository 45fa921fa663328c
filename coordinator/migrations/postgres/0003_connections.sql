-- `scope` is empty on a cluster. Jobs that run in one process each have their own connections, under their pool.
CREATE TABLE connections (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project        text NOT NULL,
    scope          text COLLATE "C" NOT NULL,
    name           text NOT NULL,
    sealed_url     text NOT NULL,
    -- 0 is no limit.
    max_concurrent bigint NOT NULL DEFAULT 0,
    added_at       bigint NOT NULL,
    UNIQUE (project, scope, name)
);

CREATE TABLE connection_grants (
    connection_id bigint NOT NULL REFERENCES connections ON DELETE CASCADE,
    person_id     bigint NOT NULL REFERENCES people,
    PRIMARY KEY (connection_id, person_id)
);

CREATE TABLE env (
    project      text NOT NULL,
    name         text NOT NULL,
    sealed_value text NOT NULL,
    PRIMARY KEY (project, name)
);
