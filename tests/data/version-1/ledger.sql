BEGIN TRANSACTION;
CREATE TABLE released_rows (
        release_id TEXT PRIMARY KEY REFERENCES releases,
        keys BLOB NOT NULL, clear BLOB NOT NULL, noisy BLOB NOT NULL
    );
INSERT INTO "released_rows" VALUES('f66ebb2b-9a74-4ec8-8dde-b849fb722f4b',X'4DB970A37DD3A503903684456D142DFDD8BE84B9D2568C4D',X'000000000000144000000000000024400000000000002E400000000000C04E40000000000000F87F00000000008051400000000000000000000000000000F03F000000000000F87F',X'010001');
INSERT INTO "released_rows" VALUES('1c677795-b69f-4f01-a05c-79f495f821ee',X'7A10FB0471F35F04',X'000000000000F03F00000000000049400000000000000000',X'01');
CREATE TABLE releases (
        id TEXT PRIMARY KEY, created_at TEXT NOT NULL, state TEXT NOT NULL, server TEXT NOT NULL,
        study TEXT NOT NULL, study_id TEXT NOT NULL, definition TEXT NOT NULL, site TEXT NOT NULL,
        alpha REAL NOT NULL, presumed TEXT NOT NULL, records INTEGER NOT NULL,
        id_column TEXT, id_space TEXT NOT NULL, fingerprint TEXT NOT NULL
    );
INSERT INTO "releases" VALUES('f66ebb2b-9a74-4ec8-8dde-b849fb722f4b','2027-01-02T13:02:29.168189Z','sent','http://127.0.0.1:8000','kept','4bc6763e-e6ea-446a-ab49-973038c3daf4','{"name":"kept","alpha":30.0,"time_unit":"days","covariates":[{"name":"age","levels":null,"min":null,"max":null,"step":null},{"name":"sex","levels":["F","M"],"min":null,"max":null,"step":null}],"time_step":1.0,"min_alpha":15.0,"min_at_risk":1,"min_release":1}','north',30.0,'{}',3,'mrn','','975fd0a430ff9f900054e99a83f1755c');
INSERT INTO "releases" VALUES('1c677795-b69f-4f01-a05c-79f495f821ee','2027-01-02T13:02:29.207990Z','withdrawn','http://127.0.0.1:8000','kept','4bc6763e-e6ea-446a-ab49-973038c3daf4','{"name":"kept","alpha":30.0,"time_unit":"days","covariates":[{"name":"age","levels":null,"min":null,"max":null,"step":null},{"name":"sex","levels":["F","M"],"min":null,"max":null,"step":null}],"time_step":1.0,"min_alpha":15.0,"min_at_risk":1,"min_release":1}','north',30.0,'{}',1,'mrn','','6573a1347792a8f5dbfa94a799ffa9b0');
CREATE TABLE secret (value BLOB NOT NULL);
INSERT INTO "secret" VALUES(X'40ACFBF0413360EC7EA15F314A3D08A5894190A64B38137FE17CF94FC0D5ED42');
COMMIT;
PRAGMA user_version = 1;
PRAGMA application_id = 1347637846;
