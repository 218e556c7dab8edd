package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	_ "image/jpeg" // for image.Decode
	"image/png"
	"io"

	"golang.org/x/image/draw"
)

const (
	maxThumbnailSide = 256

	// A few bytes can declare a very large image. Decoding allocates memory for each
	// pixel, and scaling for each row.
	maxPixels = 16_000_000
	maxSide   = 10_000
)

var (
	errInvalidImage = errors.New("cannot read a PNG or JPEG image")
	errTooLarge     = errors.New("the image is too large")
)

// checkImage applies the limits on pixels, from the image's header alone.
func checkImage(data []byte) error {
	c, _, err := image.DecodeConfig(bytes.NewReader(data))
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", errInvalidImage, err)
	case c.Width == 0 || c.Height == 0:
		return fmt.Errorf("%w: it has no pixels", errInvalidImage)
	case c.Width > maxSide || c.Height > maxSide || c.Width*c.Height > maxPixels:
		return fmt.Errorf("%w: it is %dx%d, and the limits are %d pixels per side and %d in total",
			errTooLarge, c.Width, c.Height, maxSide, maxPixels)
	}
	return nil
}

// makeThumbnail downscales an image that passed checkImage to fit a square of
// maxThumbnailSide, and returns it as a PNG.
func makeThumbnail(ctx context.Context, data []byte) ([]byte, error) {
	src, _, err := image.Decode(contextReader{ctx, bytes.NewReader(data)})
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errInvalidImage, err)
	}

	size := src.Bounds().Size()
	size = size.Mul(maxThumbnailSide).Div(max(size.X, size.Y, maxThumbnailSide))
	dst := image.NewRGBA(image.Rect(0, 0, max(size.X, 1), max(size.Y, 1)))
	draw.BiLinear.Scale(dst, dst.Bounds(), src, src.Bounds(), draw.Src, nil)

	var out bytes.Buffer
	if err := png.Encode(&out, dst); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

// A contextReader fails once its context is done. It is the only way to
// interrupt a decoder, whose time the limits on size do not bound: a JPEG may
// have any number of progressive scans.
type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}
