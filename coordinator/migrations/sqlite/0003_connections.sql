CREATE TABLE connections (
    id             integer PRIMARY KEY AUTOINCREMENT,
    project        text NOT NULL,
    scope          text NOT NULL,
    name           text NOT NULL,
    sealed_url     text NOT NULL,
    max_concurrent integer NOT NULL DEFAULT 0,
    added_at       integer NOT NULL,
    UNIQUE (project, scope, name)
) STRICT;

CREATE TABLE connection_grants (
    connection_id integer NOT NULL REFERENCES connections ON DELETE CASCADE,
    person_id     integer NOT NULL REFERENCES people,
    PRIMARY KEY (connection_id, person_id)
) STRICT;

CREATE TABLE env (
    project      text NOT NULL,
    name         text NOT NULL,
    sealed_value text NOT NULL,
    PRIMARY KEY (project, name)
) STRICT;
