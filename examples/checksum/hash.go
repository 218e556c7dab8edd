package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"

	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"
)

// hashFile is the task: it returns the line of output for one file.
func (r *report) hashFile(ctx context.Context, e entry) (string, error) {
	trace.SpanFromContext(ctx).SetAttributes(semconv.FilePath(quotePath(e.path)))
	if e.err != nil {
		return "", e.err
	}
	// Without O_NONBLOCK, opening a named pipe blocks until it has a writer, and cannot be canceled.
	f, err := os.OpenFile(e.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", &fs.PathError{Op: "hash", Path: e.path, Err: errors.New("not a regular file")}
	}

	sum, buf := sha256.New(), make([]byte, 32<<10)
	for { // in chunks, so that a large file shows progress and can be canceled
		n, err := f.Read(buf)
		sum.Write(buf[:n])
		r.byteCount.Add(int64(n))
		if errors.Is(err, io.EOF) {
			return formatLine(sum.Sum(nil), e.path), nil
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return "", err
		}
	}
}

var escaper = strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`)

// formatLine formats a result as sha256sum does: a backslash at the start of the line
// indicates that the name has escapes.
func formatLine(sum []byte, path string) string {
	prefix, name := "", escaper.Replace(path)
	if name != path {
		prefix = `\`
	}
	return fmt.Sprintf("%s%x  %s\n", prefix, sum, name)
}

// quotePath returns path in a form that is safe to show in a message.
func quotePath(path string) string {
	if q := strconv.Quote(path); path == "" || q[1:len(q)-1] != path {
		return q
	}
	return path
}
