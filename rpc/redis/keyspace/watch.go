package keyspace

import "context"

// Watch is what WATCH has found under a key.
type Watch struct {
	// revision is that of the key's record, or 0 if it had none. clusterRevision is the cluster's at that time.
	revision, clusterRevision uint64
}

// WasAbsent reports whether the key did not exist. Keyspace.HasChanged must then be given the latest state, because no
// condition of a write can show that the key has not existed in between.
func (w Watch) WasAbsent() bool { return w.revision == 0 }

// Watch returns what HasChanged later compares a key with.
func (k *Keyspace) Watch(key Key) Watch {
	return Watch{revision: k.Get(key).revision, clusterRevision: k.reader.Revision()}
}

// HasChanged reports whether a key has been written or removed since it was watched.
func (k *Keyspace) HasChanged(ctx context.Context, key Key, w Watch) bool {
	if e := k.Get(key); e.changed || e.revision != w.revision {
		return true
	}
	if !w.WasAbsent() || k.err != nil {
		return false
	}
	// The key may have been set and removed again, and the client may have read it in between.
	put, err := k.reader.MayHaveBeenPut(ctx, key.Database.Collection(), []byte(key.Name), w.clusterRevision)
	k.Fail(err)
	k.Pace()
	return put
}
