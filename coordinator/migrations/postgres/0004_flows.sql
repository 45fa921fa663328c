CREATE TABLE flows (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project    text NOT NULL,
    name       text COLLATE "C" NOT NULL,
    version    bigint NOT NULL,
    creator_id bigint NOT NULL REFERENCES people,
    created_at bigint NOT NULL,
    UNIQUE (project, name)
);

CREATE TABLE flow_shares (
    flow_id   bigint NOT NULL REFERENCES flows ON DELETE CASCADE,
    person_id bigint NOT NULL REFERENCES people,
    role      bigint NOT NULL,
    PRIMARY KEY (person_id, flow_id)
);
