import { renderTextPanelMarkdown, type PanelProps } from "@grafana/data";

import type { PanelType } from "./common.tsx";

interface TextOptions {
  content?: string;
  mode?: string;
}

const content = ({ options, replaceVariables }: PanelProps<TextOptions>) =>
  replaceVariables(options.content ?? "", {}, "html");

export const text: PanelType<TextOptions> = {
  Component: (props) => (
    <div className="markdown-html" dangerouslySetInnerHTML={{ __html: renderTextPanelMarkdown(content(props)) }} />
  ),
  read(props) {
    const { mode = "markdown" } = props.options;
    return {
      content: content(props),
      errors: mode === "markdown" ? [] : [`the renderer does not know the mode ${mode}`],
    };
  },
};
