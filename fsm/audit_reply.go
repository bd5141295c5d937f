package fsm

import (
	"encoding/binary"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
)

// checkReply checks that an answer or a receipt can be given again.
func (a *auditor) checkReply(key, value []byte) {
	number, answer, receipt := int64(binary.BigEndian.Uint64(key[1:])), &pb.Answer{}, &pb.StoredReceipt{}
	var bases basePeriod
	var deltas []*pb.Delta
	var sound bool
	if key[0] == answerSpace {
		bases, sound = answerBases(number), proto.Unmarshal(value, answer) == nil
		for _, body := range answer.Bodies {
			if body.Hash == nil {
				deltas = append(deltas, body.Delta)
			}
		}
	} else if bases, sound = receiptBases(number), proto.Unmarshal(value, receipt) == nil; receipt.Delta != nil {
		deltas = append(deltas, receipt.Delta)
	}
	for _, delta := range deltas {
		// Thousands of replies can share one large base, so each is read only once.
		id := string(bases.key(delta.GetBase()))
		if _, known := a.bases[id]; !known {
			base, err := replyReader{db: a.view.snapshot}.get([]byte(id))
			a.bases[id], a.err = base != nil, errors.Join(a.err, err)
		}
		sound = sound && a.bases[id]
	}
	const problem = "a reply that is kept for retries cannot be decoded, or has lost the base that it was stored against"
	if !sound && len(a.report.Problems) < mostProblems && !slices.Contains(a.report.Problems, problem) {
		a.report.Problems = append(a.report.Problems, problem)
	}
}
