package main

import "testing"

func TestIndexCommands(t *testing.T) {
	sh, _ := newShell(t)
	sh.run(`put c a {"user":"ada","n":2}`).shows()
	sh.run(`put c b {"user":"ada","n":1}`).shows()
	sh.run("index create c user --unique").fails(exitNo, "c/b has the same user as c/a")
	sh.run("index create c user,n").fails(exitUsage, "an argument of its own")
	sh.run("index create c a..b").fails(exitUsage, "is not a path")
	sh.run("index create c user n --unique").prints("NAME    FIELDS   KIND    STATE", "user,n  user, n  unique  ready")
	sh.run(`index create c n --name big --sparse --when {"n":{"$gt":5}} --json`).
		prints(`{"name":"big","fields":["n"],"unique":false,"sparse":true,"when":{"n":{"$gt":5}},"state":"ready"}`)
	sh.run(`put c d {"user":"ada","n":1}`).fails(exitNo, `the index "user,n" is unique`)

	sh.run(`scan c --where {"user":"ada"} --sort n --explain`).prints("index  user,n, with bounds on 1 of its fields", "order  as read")
	sh.run(`scan c --where {"n":1} --explain --json`).prints(`{"bounded_fields":0,"expiry_index":false,"index":null,"passed_over":null,"sorts":false}`)
	sh.run(`scan c --where {"user":"ada"} --sort n --limit 1`).says(exitDone, "there are more").has(`"n":1`)
	sh.run("index drop c big").prints("dropped the index big of c")
	sh.run("index list c --json").prints(`{"name":"user,n","fields":["user","n"],"unique":true,"sparse":false,"state":"ready"}`)
	sh.run("index list none").fails(exitNo, "no collection none")
}

func TestDelWhere(t *testing.T) {
	sh, _ := newShell(t)
	for _, key := range []string{"a", "b", "held"} {
		sh.run("put c " + key + ` {"user":"ada"}`).shows()
	}
	sh.run(`put c other {"user":"bob"}`).shows()
	sh.run(`del c --where {"user":"ada"} --dry-run`).prints("would delete 3 records, such as a, b, held; nothing was changed")
	sh.run("hold c held").shows()
	sh.run(`del c --where {"user":"ada"}`).says(exitNo, "a legal hold keeps 1 record").has("deleted 2 records")
	sh.run("scan c --count").prints("2")
	sh.run("del c a --where {}").fails(exitUsage, "COLL alone")
	sh.run("del c other --dry-run").fails(exitUsage, "--dry-run needs --where")
	sh.run("del typo --where {}").fails(exitNo, "no collection typo")
}
