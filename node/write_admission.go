package node

import (
	"context"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/admission"
)

// admitWrites waits until there is memory for the records that some commands may
// return, and until it is the turn of those that are large. Unless it fails, it
// must be followed by done once they have been answered.
func (n *Node) admitWrites(ctx context.Context, commands ...*pb.Command) (done func(), err error) {
	request := admission.From(ctx)
	request.Suspend()
	view, err := n.machine.View()
	if err != nil {
		return nil, err
	}
	large, stored := 0, 0
	for _, command := range commands {
		weight := view.Weigh(command)
		if stored += weight.Stored; weight.Sent+weight.Stored > admission.Small {
			large += weight.Sent + weight.Stored
		}
	}
	view.Release()
	if err := request.AwaitRoom(ctx, min(stored, len(commands)*limit.BatchBytes)); err != nil {
		return nil, err
	}
	if done, err = n.admission.AdmitWrite(ctx, large); err == nil {
		request.Continue() // A request of several writes is not to be refused when some have applied.
	}
	return done, err
}
