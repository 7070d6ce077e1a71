<svg xmlns="http://www.w3.org/2000/svg" viewBox="-56 -6 {{ width + 66 }} {{ height + 50 }}" width="{{ width + 66 }}" font-family="sans-serif" font-size="12" text-anchor="middle" role="img" aria-label="{{ gain }} against {{ cost.label }}">
<rect x="-56" y="-6" width="100%" height="100%" fill="white"/>
{% for x, text in x_ticks %}
<path d="M{{ x }} 0V{{ height }}" stroke="#eee"/><text x="{{ x }}" y="{{ height + 15 }}">{{ text }}</text>
{% endfor %}
{% for y, text in y_ticks %}
<path d="M0 {{ y }}H{{ width }}" stroke="{{ '#999' if text == '0' else '#eee' }}"/><text x="-5" y="{{ y + 4 }}" text-anchor="end">{{ text }}</text>
{% endfor %}
<rect width="{{ width }}" height="{{ height }}" fill="none" stroke="#999"/>
<text x="{{ width // 2 }}" y="{{ height + 35 }}">{{ cost.label }}, logarithmic</text>
<text transform="rotate(-90)" x="{{ -height // 2 }}" y="-42">{{ gain }}</text>
<path d="M{{ front[0].x }} {{ front[0].y }}{% for point in front[1:] %}H{{ point.x }}V{{ point.y }}{% endfor %}H{{ width }}" fill="none" stroke="#009e73" stroke-dasharray="4 3"/>
{% for row, value, colour, point, label in marks %}
<g data-block="{{ row.block }}" fill="{{ colour }}">
<title>{{ row.block }}: {{ "%.2f" % value }}{% if row.seed_margin %} ± {{ "%.2f" % row.seed_margin }}{% endif %}; {{ cost.label }} {{ "%.2f" % cost.of(row) }}</title>
<path d="M{{ point.x }} {{ point.y }}L{{ label.edge.x }} {{ label.edge.y }}" stroke="{{ colour }}" stroke-width=".5"/>
<circle cx="{{ point.x }}" cy="{{ point.y }}" r="3.5" stroke="white" stroke-width=".6"/>
<text x="{{ label.x }}" y="{{ label.y + 4 }}" font-family="monospace" stroke="white" stroke-width="3" paint-order="stroke" textLength="{{ label.width }}" lengthAdjust="spacingAndGlyphs">{{ row.block }}</text>
</g>
{% endfor %}
</svg>
