package fsm

import (
	"github.com/lapse/lapse/model/pb"
)

// Answered reports whether an answer is stored under the request id and the token
// of a command, and whether it was given to that same command. If one is stored,
// proposing the command changes nothing: it gets that answer, or is refused.
func (r *Reader) Answered(command *pb.Command) (found, same bool, _ error) {
	id, answer := command.RequestId, &pb.Answer{}
	if id == nil {
		return false, false, nil
	}
	found, err := load(r.view.snapshot, answerKeyOf(command), answer)
	if !found || err != nil {
		return false, false, err
	}
	fingerprint, err := fingerprintOf(command)
	return true, answer.Fingerprint == fingerprint, err
}
