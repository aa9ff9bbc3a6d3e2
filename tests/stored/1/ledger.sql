PRAGMA application_id = 1717793388;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE releases (
        time TEXT NOT NULL, site TEXT NOT NULL, study TEXT NOT NULL, study_name TEXT,
        epsilon TEXT, delta TEXT, budget TEXT, rows_digest TEXT NOT NULL,
        table_digest TEXT NOT NULL, release_json TEXT NOT NULL, UNIQUE (study, site));
INSERT INTO "releases" VALUES('2027-01-02T08:22:53+00:00','north','d3ff93d49764d47c76de0d22bade08453402b97b0a13b7f5548a2aed8681e11b',NULL,'4.0','0.000001','epsilon = 20, delta = 1e-4','aed4e2d02d0645869702f5f20768301235c90ad3095496ec4d3aae6749f23f21','aed4e2d02d0645869702f5f20768301235c90ad3095496ec4d3aae6749f23f21','{
  "format": "fedcredal-release",
  "version": 1,
  "site": "north",
  "study": "d3ff93d49764d47c76de0d22bade08453402b97b0a13b7f5548a2aed8681e11b",
  "score": "raps",
  "guarantee": "superset",
  "unit": "row",
  "rows": 3000,
  "epsilon": 4.0,
  "delta": 1e-06,
  "simulated": false,
  "body": {
    "kind": "steps",
    "levels": [0.1, 0.2, 0.3, 0.5, 0.7],
    "thresholds": [0.7890881288128911, 0.6269245874076893, 0.5164726558328652, 0.0, 0.0]
  },
  "checksum": "55a01b12ac898037cd0456f6878a08a735fb8acd52a0b36696adf6b72e92e60d"
}
');
CREATE TABLE secret (value BLOB NOT NULL);
INSERT INTO "secret" VALUES(X'4B6098F5E0689D4BC40E5A90EF077851FD06BAF1AD391EA81D2809B9D20DE022');
COMMIT;
