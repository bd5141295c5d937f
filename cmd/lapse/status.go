package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/lapse/lapse/client"
)

func statusCommand() *cobra.Command {
	s := newSession("status", "Show the leader, the members, and whether expiry keeps up", "")
	return s.withConnectedAction(func(ctx context.Context, _ []string) error {
		status, err := s.db.Status(ctx)
		if err == nil && s.json {
			s.object(newStatusJSON(status))
		} else if err == nil {
			s.status(status)
		}
		return err
	})
}

type statusJSON struct {
	Leader            *string            `json:"leader"`
	Members           []memberJSON       `json:"members"`
	Member            string             `json:"member"`
	ClusterID         string             `json:"cluster_id"`
	Format            int                `json:"format"`
	Term              uint64             `json:"term"`
	Revision          uint64             `json:"revision"`
	Time              *string            `json:"time"`
	TestClock         bool               `json:"test_clock"`
	Collections       uint64             `json:"collections"`
	Records           uint64             `json:"records"`
	Backlog           uint64             `json:"backlog"`
	BacklogAgeMillis  int64              `json:"backlog_age_ms"`
	Estimated         bool               `json:"estimated,omitempty"`
	Disks             []diskJSON         `json:"disks"`
	Expiry            client.ExpiryState `json:"expiry"`
	ExpirySummary     string             `json:"expiry_summary"`
	ErasedThrough     *string            `json:"erased_through"`
	EraseWithinMillis int64              `json:"erase_within_ms"`
	RetainedBy        []retainerJSON     `json:"retained_by"`
	Actions           []actionJSON       `json:"actions"`
	Warnings          []string           `json:"warnings"`
}

type diskJSON struct {
	Member      string `json:"member"`
	Size        uint64 `json:"size_bytes"`
	Free        uint64 `json:"free_bytes"`
	Reserve     uint64 `json:"reserve_bytes"`
	Short       bool   `json:"short"`
	Records     uint64 `json:"records_bytes"`
	Indexes     uint64 `json:"indexes_bytes"`
	Feed        uint64 `json:"feed_bytes"`
	Replies     uint64 `json:"replies_bytes"`
	Log         uint64 `json:"log_bytes"`
	Unflushed   uint64 `json:"unflushed_bytes"`
	Reclaimable uint64 `json:"reclaimable_bytes"`
	Ballast     uint64 `json:"ballast_bytes"`
	Encrypted   bool   `json:"encrypted"`
}

func newStatusJSON(s client.Status) statusJSON {
	out := statusJSON{
		Members: []memberJSON{}, Member: s.Member, ClusterID: s.ClusterID, Format: s.Format, Term: s.Term, Revision: s.Revision,
		Time: timeJSON(s.Time), TestClock: s.TestClock, Collections: s.Collections, Records: s.Records, Backlog: s.Backlog, Estimated: s.Estimated,
		BacklogAgeMillis: s.BacklogAge.Milliseconds(), Warnings: append([]string{}, s.Warnings...),
		Leader: orNull(s.Leader), Expiry: s.Expiry, ExpirySummary: s.ExpirySummary, Disks: []diskJSON{}, Actions: []actionJSON{},
		ErasedThrough: timeJSON(s.Erasure.Through), EraseWithinMillis: s.Erasure.Within.Milliseconds(), RetainedBy: newRetainersJSON(s.Erasure.RetainedBy),
	}
	for _, a := range s.Actions {
		out.Actions = append(out.Actions, newActionJSON(a))
	}
	for _, m := range s.Members {
		out.Members = append(out.Members, newMemberJSON(m, s.Leader))
		if d := m.Disk; d != nil {
			out.Disks = append(out.Disks, diskJSON{
				Member: m.Name, Size: d.Size, Free: d.Free, Reserve: d.Reserve, Short: d.Short, Encrypted: d.Encrypted,
				Records: d.Records, Indexes: d.Indexes, Feed: d.Feed, Replies: d.Replies, Log: d.Log,
				Unflushed: d.Unflushed, Reclaimable: d.Reclaimable, Ballast: d.Ballast,
			})
		}
	}
	return out
}

func (p *printer) status(s client.Status) {
	backlog := "none"
	if s.Backlog > 0 {
		backlog = fmt.Sprintf("%d due and not yet swept", s.Backlog)
	}
	if s.BacklogAge > 0 {
		backlog += ", the oldest for " + formatDuration(s.BacklogAge)
	}
	records := itoa(s.Records)
	if s.Estimated {
		records, backlog = records+" (an estimate; lapse scan --count is exact)", backlog+" (an estimate)"
	}
	summary := [][]string{
		{"cluster", fmt.Sprintf("%s, as seen by %s", cmp.Or(s.ClusterID, "none"), s.Member)},
		{"leader", fmt.Sprintf("%s, term %d", cmp.Or(s.Leader, "none"), s.Term)},
		{"format", strconv.Itoa(s.Format)},
		{"revision", itoa(s.Revision)},
		{"collections", itoa(s.Collections)},
		{"records", records},
		{"backlog", backlog},
		{"expiry", printable(cmp.Or(s.ExpirySummary, string(s.Expiry)), "")},
		{"erased", describeErasure(s.Erasure)},
	}
	if s.TestClock {
		summary = append(summary, []string{"clock", "a test clock, at " + *timeJSON(s.Time) + "; see: lapse clock advance"})
	}
	p.table(summary)
	p.printf("\n")
	p.table(memberRows(s.Members, s.Leader))
	for _, rows := range [][][]string{diskRows(s.Members), actionRows(s.Actions), retainerRows(s)} {
		if len(rows) > 1 {
			p.printf("\n")
			p.table(rows)
		}
	}
	for _, warning := range s.Warnings {
		p.printf("warning: %s\n", printable(warning, ""))
	}
}

func diskRows(members []client.Member) [][]string {
	rows := [][]string{{"DISK", "RECORDS", "INDEXES", "FEED", "REPLIES", "LOG", "UNFLUSHED", "RECLAIMABLE", "BALLAST", "FREE", "RESERVE", "ENCRYPTED"}}
	for _, m := range members {
		if d := m.Disk; d != nil {
			row := []string{m.Name}
			for _, bytes := range []uint64{d.Records, d.Indexes, d.Feed, d.Replies, d.Log, d.Unflushed, d.Reclaimable, d.Ballast, d.Free, d.Reserve} {
				row = append(row, humanize.IBytes(bytes))
			}
			encrypted := "no"
			if d.Encrypted {
				encrypted = "yes"
			}
			rows = append(rows, append(row, encrypted))
		}
	}
	return rows
}
