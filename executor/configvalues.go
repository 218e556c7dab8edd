package executor

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A Duration is a length of time in a [Config], in the form that
// [time.ParseDuration] reads: "500ms", "30s", "1h30m". Only 0 needs no unit.
//
// It stays text until the Config is used, because a decoder does not tell a
// value which field it is for, and the error for a bad one should say.
type Duration string

// UnmarshalText accepts any value, which [WithConfig] validates later. TOML
// libraries call it for a number.
func (d *Duration) UnmarshalText(data []byte) error {
	*d = Duration(data)
	return nil
}

// UnmarshalJSON is UnmarshalText for a JSON value of any type.
func (d *Duration) UnmarshalJSON(data []byte) error { return decodeJSON(d, data) }

// UnmarshalMapstructure reads value as its JSON equivalent. Viper calls it.
func (d *Duration) UnmarshalMapstructure(value any) error { return decodeValue(d, value) }

func (d Duration) parseInto(setting *time.Duration, field string) error {
	if d == "" {
		return nil
	}
	text := strings.TrimSpace(string(d))
	parsed, err := time.ParseDuration(text)
	switch {
	case err != nil && isBareNumber(text):
		return fmt.Errorf("%s: %s has no unit; write %q or %q", field, text, text+"s", text+"ms")
	case err != nil:
		return fmt.Errorf(`%s: %q is not a duration; write one like "500ms", "30s", "5m" or "24h"`, field, d)
	case parsed < 0:
		return newNegativeDurationError(field, parsed)
	}
	*setting = parsed
	return nil
}

func isBareNumber(text string) bool {
	_, err := time.ParseDuration(text + "s")
	return err == nil && strings.Trim(text, "0123456789.") == ""
}

// A QueueSize is the size of the queue in a [Config]. For no bound it is
// [Unbounded] or -1, and a file may also say "unbounded".
type QueueSize int

const unboundedText = "unbounded"

func (q QueueSize) getCapacity() int {
	if q == -1 {
		return Unbounded
	}
	return int(q)
}

// UnmarshalText reads a whole number or "unbounded". YAML, TOML and
// environment libraries call it.
func (q *QueueSize) UnmarshalText(data []byte) error {
	if q == nil { // kelseyhightower/envconfig does not allocate a field that has this method
		return errors.New("queue: the decoder left Config.Queue nil; set it to a default before decoding")
	}
	text := strings.TrimSpace(string(data))
	if strings.EqualFold(text, unboundedText) {
		*q = Unbounded
		return nil
	}
	n, err := strconv.Atoi(strings.ReplaceAll(text, "_", "")) // YAML allows 10_000
	if err != nil {
		return fmt.Errorf("queue: %q is not a size; write a whole number, or %q", data, unboundedText)
	}
	*q = QueueSize(QueueSize(n).getCapacity())
	return nil
}

// UnmarshalJSON reads a whole number or "unbounded".
func (q *QueueSize) UnmarshalJSON(data []byte) error { return decodeJSON(q, data) }

// UnmarshalMapstructure reads value as its JSON equivalent. Viper calls it.
func (q *QueueSize) UnmarshalMapstructure(value any) error { return decodeValue(q, value) }

// MarshalText writes a number or "unbounded". TOML libraries call it.
func (q QueueSize) MarshalText() ([]byte, error) { return fmt.Append(nil, q.getEncodedValue()), nil }

// MarshalJSON writes a number or "unbounded".
func (q QueueSize) MarshalJSON() ([]byte, error) { return json.Marshal(q.getEncodedValue()) }

// MarshalYAML has YAML libraries write a number or "unbounded".
func (q QueueSize) MarshalYAML() (any, error) { return q.getEncodedValue(), nil }

func (q QueueSize) getEncodedValue() any {
	if q.getCapacity() == Unbounded {
		return unboundedText
	}
	return int(q)
}

// decodeJSON gives field the contents of a JSON string, or another value as it was
// written. It does nothing for null.
func decodeJSON(field encoding.TextUnmarshaler, data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var text string
	if json.Unmarshal(data, &text) != nil {
		text = string(data)
	}
	return field.UnmarshalText([]byte(text))
}

func decodeValue(field encoding.TextUnmarshaler, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return decodeJSON(field, data)
}

var separatorRemover = strings.NewReplacer("-", "", "_", "", " ", "")

// parseInto sets setting to the policy that p names.
func (p Policy) parseInto(setting *string) error {
	if p == "" {
		return nil
	}
	for _, known := range policies {
		if strings.EqualFold(separatorRemover.Replace(string(p)), separatorRemover.Replace(string(known))) {
			*setting = string(known)
			return nil
		}
	}
	return fmt.Errorf("policy: %q is unknown; write block, abort, caller-runs, discard or discard-oldest", p)
}
