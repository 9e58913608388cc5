-- A history as version 1 wrote it. Later releases must open it, so it never changes.
BEGIN TRANSACTION;
CREATE TABLE k8strain_cells (
	run VARCHAR(63) NOT NULL, 
	attempt INTEGER NOT NULL, 
	cell INTEGER NOT NULL, 
	teller VARCHAR(32) NOT NULL, 
	serial INTEGER NOT NULL, 
	status VARCHAR(32) NOT NULL, 
	seconds DOUBLE NOT NULL, 
	report TEXT NOT NULL, 
	summary BLOB NOT NULL, 
	earlier BLOB NOT NULL, 
	PRIMARY KEY (run, attempt, cell)
);
INSERT INTO "k8strain_cells" VALUES('run-8vs2p5',0,1,'e8e3aa2228ae1336',0,'succeeded',2.46252988999913213774e-01,'',X'785E3DCE4B0A84300C06E0AB94AC45A2D08D57295D140D3ACC68A5F18148EF6E9BCA64D1E45FE44B6FE8F7701043A78C819F67864A016FB4A66E0C560AEB56CB584BD03685A6CCADB652696367375241669A7DB884A1DE2F4316456A100579AD12FFC24AEE9BBF7103CAFB329DACC598B8F3B34D4370E792EFD8F800AFE633BF',X'');
CREATE TABLE k8strain_code (
	run VARCHAR(63) NOT NULL, 
	cell INTEGER NOT NULL, 
	text TEXT NOT NULL, 
	PRIMARY KEY (run, cell)
);
INSERT INTO "k8strain_code" VALUES('run-8vs2p5',1,'
import k8strain
for step in range(2): k8strain.log(step=step, loss=rate / (step + 1))
print(''done'')');
CREATE TABLE k8strain_events (
	id INTEGER NOT NULL, 
	run VARCHAR(63) NOT NULL, 
	time DOUBLE NOT NULL, 
	text TEXT NOT NULL, 
	is_trouble BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "k8strain_events" VALUES(1,'run-8vs2p5',1.79827763942486977578e+09,'Run run-8vs2p5: 1 python rank on local processes.',0);
INSERT INTO "k8strain_events" VALUES(2,'run-8vs2p5',1.79827763967358589172e+09,'Cell 1 succeeded after 0s.',0);
CREATE TABLE k8strain_parts (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	run VARCHAR(63) NOT NULL, 
	kind VARCHAR(16) NOT NULL, 
	attempt INTEGER NOT NULL, 
	cell INTEGER NOT NULL, 
	length INTEGER NOT NULL, 
	size INTEGER NOT NULL, 
	data BLOB NOT NULL
);
INSERT INTO "k8strain_parts" VALUES(1,'run-8vs2p5','log',0,1,5,13,X'785E4BC9CF4BE5020005D301B1');
INSERT INTO "k8strain_parts" VALUES(2,'run-8vs2p5','metrics',0,1,2,56,X'785E8B36D0898E36D031D033323636D3A9562A2E492D50B232D051CAC92F2E0632F44C6B6375200A4CE0D286086923A07C6C2C009AB1135C');
CREATE TABLE k8strain_runs (
	name VARCHAR(63) NOT NULL, 
	started DOUBLE NOT NULL, 
	updated DOUBLE NOT NULL, 
	seconds DOUBLE NOT NULL, 
	status VARCHAR(255) NOT NULL, 
	backend VARCHAR(255) NOT NULL, 
	framework VARCHAR(255) NOT NULL, 
	owner VARCHAR(255) NOT NULL, 
	ranks BIGINT NOT NULL, 
	cells BIGINT NOT NULL, 
	restarts BIGINT NOT NULL, 
	size BIGINT NOT NULL, 
	logged BIGINT NOT NULL, 
	place TEXT NOT NULL, 
	folder TEXT NOT NULL, 
	error TEXT NOT NULL, 
	metrics TEXT NOT NULL, 
	results TEXT NOT NULL, 
	settings TEXT NOT NULL, 
	inputs TEXT NOT NULL, 
	kept_days INTEGER NOT NULL, 
	kept_size BIGINT NOT NULL, 
	locator TEXT NOT NULL, 
	labels TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "k8strain_runs" VALUES('run-8vs2p5',1.79827763916189908985e+09,1.7982776403498089313e+09,2.46252988999913213774e-01,'succeeded','local','python','user@laptop',1,1,0,1772,5,'local processes','/project','','{"step":1,"loss":0.25}','{"rate":0.5,"step":1}','{"framework":"python","worker":{"count":1,"nproc":1}}','{"rate":0.5}',365,2147483648,'{"backend":"local"}','["worker-0"]');
CREATE TABLE k8strain_schema (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "k8strain_schema" VALUES(1);
CREATE INDEX ix_k8strain_runs_started ON k8strain_runs (started);
CREATE INDEX k8strain_events_of_a_run ON k8strain_events (run, id);
CREATE INDEX k8strain_parts_of_a_run ON k8strain_parts (run, kind, id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('k8strain_parts',2);
COMMIT;
