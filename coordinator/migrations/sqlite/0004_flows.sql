CREATE TABLE flows (
    id         integer PRIMARY KEY AUTOINCREMENT,
    project    text NOT NULL,
    name       text NOT NULL,
    version    integer NOT NULL,
    creator_id integer NOT NULL REFERENCES people,
    created_at integer NOT NULL,
    UNIQUE (project, name)
) STRICT;

CREATE TABLE flow_shares (
    flow_id   integer NOT NULL REFERENCES flows ON DELETE CASCADE,
    person_id integer NOT NULL REFERENCES people,
    role      integer NOT NULL,
    PRIMARY KEY (person_id, flow_id)
) STRICT;
