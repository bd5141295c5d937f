// Package action has the pure rules of actions: which events an action takes (definition.go), where it may write
// and what it may delete (location.go), and how its stored state changes (progress.go).
//
// An action is a consumer of a feed that the leader runs. Package node/actions runs it.
package action

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
)

const maxURL, maxSecret = 2048, 1024

var removals = Mask(pb.Cause_CAUSE_EXPIRED, pb.Cause_CAUSE_CASCADE, pb.Cause_CAUSE_DELETED)

// Mask returns a set of causes in the form of pb.ActionDefinition.Causes.
func Mask(causes ...pb.Cause) (mask uint64) {
	for _, cause := range causes {
		mask |= 1 << uint32(cause)
	}
	return mask
}

// Causes is the inverse of Mask.
func Causes(mask uint64) (causes []pb.Cause) {
	for cause := range pb.Cause(64) {
		if mask&Mask(cause) != 0 {
			causes = append(causes, cause)
		}
	}
	return causes
}

// Takes reports whether an event has one of a set of causes. causes is a Mask. The empty set stands for expiries,
// and for the cascades that an ancestor's expiry caused.
func Takes(causes uint64, e *pb.Event) bool {
	if causes == 0 {
		return e.Cause == pb.Cause_CAUSE_EXPIRED || e.Cause == pb.Cause_CAUSE_CASCADE && e.GetAncestorExpired()
	}
	return causes&Mask(e.Cause) != 0
}

// TakesWrites reports whether a set of causes includes a put, a touch or an unset, which are the events that have a new
// body.
func TakesWrites(causes uint64) bool {
	return causes&Mask(pb.Cause_CAUSE_PUT, pb.Cause_CAUSE_TOUCHED, pb.Cause_CAUSE_UNSET) != 0
}

// Needs returns what a feed has to keep for an action.
func Needs(name string, d *pb.ActionDefinition) *pb.ActionNeeds {
	return &pb.ActionNeeds{Name: name, Causes: d.Causes, Bodies: !d.KeysOnly, DeletesObjects: d.GetDeleteObject() != ""}
}

// Describe returns an action's kind and its target. It leaves out the path and the query of a webhook's URL, since
// some services put a secret there.
func Describe(d *pb.ActionDefinition) (kind, target string) {
	switch t := d.GetTarget().(type) {
	case *pb.ActionDefinition_Archive:
		return "archive", t.Archive
	case *pb.ActionDefinition_DeleteObject:
		return "delete-object", t.DeleteObject
	}
	scheme, rest, _ := strings.Cut(d.GetWebhook(), "://")
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		rest = rest[:end]
	}
	return "webhook", scheme + "://" + rest
}

// UsesServerAccess reports whether an action uses the server's own directory, or its own credentials for S3.
func UsesServerAccess(d *pb.ActionDefinition) bool {
	return d.GetWebhook() == "" && len(d.GetSecret()) == 0
}

// Validate checks a new action.
func Validate(d *pb.ActionDefinition) error {
	switch deletes := d.GetDeleteObject() != ""; {
	case d.GetWebhook()+d.GetArchive()+d.GetDeleteObject() == "":
		return errors.New("it needs the URL of a webhook, of an archive, or of the objects to delete")
	case len(d.Secret) > maxSecret:
		return errors.New("its credentials are too long")
	case deletes != (d.Field != ""):
		return errors.New("--delete-object and --field go together: the field names the object to delete")
	case d.GetWebhook() != "":
		_, err := ParseHTTP(d.GetWebhook())
		return err
	case d.KeysOnly:
		return errors.New("only a webhook can do without bodies")
	case !deletes && d.Causes&^removals != 0:
		return errors.New("an archive takes only removals, whose causes are expired, cascade and deleted")
	case d.Causes&^(removals|Mask(pb.Cause_CAUSE_UNSET)) != 0:
		return errors.New("objects are deleted only for the causes expired, cascade, deleted and unset")
	}
	location, err := LocationOf(d)
	switch {
	case err != nil:
		return err
	case location.Dir != "" && d.Field != "":
		return errors.New("it deletes objects only in S3; give s3://BUCKET/PREFIX")
	case location.Dir != "" && len(d.Secret) > 0:
		return errors.New("a directory needs no credentials")
	case d.Field != "":
		return document.ValidatePath(d.Field)
	}
	return nil
}

// ParseHTTP reads the URL of a webhook, or of an S3 endpoint. Its errors do not repeat the URL.
func ParseHTTP(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case len(text) > maxURL:
		return nil, fmt.Errorf("the URL has %d bytes, and the limit is %d", len(text), maxURL)
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New("give a URL that starts with http:// or https:// and a host")
	case u.User != nil:
		return nil, errors.New("the URL has a user or a password, which would be stored unsealed; leave them out")
	}
	if port := u.Port(); port != "" && (len(port) > 5 || len(port) == 5 && port > "65535" || strings.Trim(port, "0") == "") {
		return nil, errors.New("the URL's port must be between 1 and 65535")
	}
	return u, nil
}
