package consensus

import (
	"context"
	"errors"
	"reflect"
	"sync"

	"github.com/hashicorp/raft"
)

// await waits for a future, until ctx ends or this instance of Raft stops. A future may be awaited only once.
//
// It starts no goroutine for the wait. Raft never answers the futures that are in its queues when it stops, so
// such a goroutine would stay in Error for ever.
func (r *Raft) await(ctx context.Context, future raft.Future) error {
	abandoned := make(chan struct{})
	if !interruptOn(future, abandoned) {
		return future.Error()
	}
	abandon := sync.OnceFunc(func() { close(abandoned) })
	defer context.AfterFunc(ctx, abandon)()
	defer context.AfterFunc(r.ctx, abandon)()
	err := future.Error()
	if errors.Is(err, raft.ErrRaftShutdown) && ctx.Err() != nil && r.ctx.Err() == nil {
		return ctx.Err()
	}
	return err
}

// interruptOn makes the future's Error method return raft.ErrRaftShutdown once done is closed. It reports false
// for a future that was created with its error already set, which never blocks.
//
// Every other future has the exported field ShutdownCh for this purpose. Raft sets it only on futures that it
// awaits itself, and reads it only in Error. The futures' types are not exported, so the field can be reached only
// by reflection.
func interruptOn(future raft.Future, done chan struct{}) bool {
	field := reflect.Indirect(reflect.ValueOf(future)).FieldByName("ShutdownCh")
	if !field.CanSet() {
		return false
	}
	field.Set(reflect.ValueOf(done))
	return true
}
