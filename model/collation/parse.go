package collation

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/text/collate"
	"golang.org/x/text/language"

	"github.com/lapse/lapse/model/document"
)

// options are the fields of a collation's document, in the order in which MongoDB reports them.
type options struct {
	Locale          string `bson:"locale"`
	CaseLevel       bool   `bson:"caseLevel"`
	CaseFirst       string `bson:"caseFirst"`
	Strength        int32  `bson:"strength"`
	NumericOrdering bool   `bson:"numericOrdering"`
	Alternate       string `bson:"alternate"`
	MaxVariable     string `bson:"maxVariable"`
	// Normalization has no effect, since text is always compared as if it were normalized.
	Normalization bool `bson:"normalization"`
	Backwards     bool `bson:"backwards"`
	// Version is the version of MongoDB's collation library. It is accepted because MongoDB's dumps and listings
	// of indexes include it, and it has no effect.
	Version string `bson:"version"`
}

var optionNames = []string{
	"locale", "caseLevel", "caseFirst", "strength", "numericOrdering", "alternate", "maxVariable", "normalization", "backwards", "version",
}

// ErrUnsupported is wrapped by the error for a valid collation that Lapse cannot apply.
var ErrUnsupported = errors.New("Lapse does not support") //nolint:staticcheck // It begins with a name.

// Parse reads a collation's document. It returns nil for one that is missing or empty, and for the locale "simple".
func Parse(spec bson.Raw) (*Collation, error) {
	given := 0
	for name := range document.Fields(spec) {
		if given++; !slices.Contains(optionNames, string(name)) {
			return nil, fmt.Errorf("a collation has no option %.40q", name)
		}
	}
	if given == 0 {
		return nil, nil
	}
	o := options{CaseFirst: "off", Strength: 3, Alternate: "non-ignorable", MaxVariable: "punct", Version: "57.1"}
	if err := bson.Unmarshal(spec, &o); err != nil {
		return nil, fmt.Errorf("the collation is malformed: %w", err)
	}
	if o.Locale == "simple" && given == 1 {
		return nil, nil
	}
	// Canadian French compares accents from the end of a word, unless the document says otherwise.
	if o.Locale == "fr_CA" && document.Field(spec, "backwards").Type == 0 {
		o.Backwards = true
	}
	tag, err := o.tag()
	if err != nil {
		return nil, err
	}
	c := &Collation{options: o}
	c.collators.New = func() any { return &collator{Collator: collate.New(tag)} }
	c.spec, err = bson.Marshal(o)
	return c, err
}

// tag returns the options as a language tag with Unicode's extensions for collation.
func (o options) tag() (language.Tag, error) {
	name, variant, hasVariant := strings.Cut(o.Locale, "@collation=")
	tag, err := language.Raw.Parse(name)
	base, _ := tag.Base()
	switch {
	case err != nil || tag.IsRoot() || strings.Contains(name, "-") || !slices.ContainsFunc(collate.Supported(), func(known language.Tag) bool {
		knownBase, _ := known.Base()
		return knownBase == base
	}):
		return tag, fmt.Errorf(`%.40q is not the locale of a collation; give one such as "en" or "de_AT", or "simple" with no other option`, o.Locale)
	case o.Strength < 1 || o.Strength > 5:
		return tag, errors.New("the strength of a collation is from 1 to 5")
	case !slices.Contains([]string{"off", "lower", "upper"}, o.CaseFirst), !slices.Contains([]string{"punct", "space"}, o.MaxVariable),
		!slices.Contains([]string{"non-ignorable", "shifted"}, o.Alternate):
		return tag, errors.New("in a collation, caseFirst is off, lower or upper; alternate is non-ignorable or shifted; and maxVariable is punct or space")
	case o.CaseFirst == "upper" && (o.Strength > 2 || o.CaseLevel):
		return tag, fmt.Errorf(`%w caseFirst: "upper" in a collation that tells cases apart`, ErrUnsupported)
	case o.Alternate == "shifted" && o.MaxVariable == "space":
		return tag, fmt.Errorf(`%w maxVariable: "space" in a collation`, ErrUnsupported)
	case o.Strength == 5:
		return tag, fmt.Errorf("%w a collation of strength 5", ErrUnsupported)
	case hasVariant && variant != "phonebook":
		return tag, fmt.Errorf("%w the variant %.40q of a collation", ErrUnsupported, variant)
	}
	// In a language tag, ks is the strength, kb is backwards, ka is alternate, and co is the variant.
	settings := [][2]string{{"ks", "level" + strconv.Itoa(int(o.Strength))}, {"kb", strconv.FormatBool(o.Backwards)}}
	if o.Alternate == "shifted" {
		settings = append(settings, [2]string{"ka", "shifted"})
	}
	if hasVariant {
		settings = append(settings, [2]string{"co", "phonebk"})
	}
	for i := 0; i < len(settings) && err == nil; i++ {
		tag, err = tag.SetTypeForKey(settings[i][0], settings[i][1])
	}
	return tag, err
}
