package keyspace

// Watch is what WATCH has found under a key.
type Watch struct {
	// revision is that of the key's record, or 0 if it had none. clusterRevision is the cluster's at that time.
	revision, clusterRevision uint64
}

// WasAbsent reports whether the key did not exist. Keyspace.AnyChanged must then be given the latest state, because no
// condition of a write can show that the key has not existed in between.
func (w Watch) WasAbsent() bool { return w.revision == 0 }

// Watch returns what AnyChanged later compares a key with.
func (k *Keyspace) Watch(key Key) Watch {
	return Watch{revision: k.Get(key).revision, clusterRevision: k.reader.Revision()}
}

// AnyChanged reports whether any of some keys has been written or removed since it was watched.
func (k *Keyspace) AnyChanged(watched map[Key]Watch) bool {
	// A key that was absent may have been set and removed again, and the client may have read it in between.
	absentSince := map[Database]map[string]uint64{}
	for key, w := range watched {
		if e := k.Get(key); e.changed || e.revision != w.revision {
			return true
		}
		if !w.WasAbsent() {
			continue
		}
		if absentSince[key.Database] == nil {
			absentSince[key.Database] = map[string]uint64{}
		}
		absentSince[key.Database][key.Name] = w.clusterRevision
	}
	for db, since := range absentSince {
		put, err := k.reader.MayHaveBeenPut(db.Collection(), since)
		if k.Fail(err); put {
			return true
		}
	}
	return false
}
